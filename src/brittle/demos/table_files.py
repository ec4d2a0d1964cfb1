"""The files that hold a table, each read by pandas: CSV, JSON Lines, Parquet and Excel."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

from brittle.demos.action_columns import opens_action
from brittle.demos.cells import Cells
from brittle.demos.names import has_role, plain
from brittle.errors import InputError, as_input_error, import_extra
from brittle.limits import MAX_DEMOS_BYTES, check_size

_IGNORED = r"seed|infos?"
_TITLE_ROWS = 50
_CELL_BYTES = 8
_OPENERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_JSON_LINES = {".jsonl", ".ndjson", ".json"}
_NO_HEADER = "has no header with a column named `action`, or `action_0`, `action_1` and so on"
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "is a workbook in Excel's old format, or one with a password. Save it as .xlsx.",
    b"\x28\xb5\x2f\xfd": "is compressed with Zstandard. Unpack it, or compress it with gzip.",
    b"\x93NUMPY": "holds one array. Save the observations and the actions together, with `np.savez`.",
    b"\x80": "is a pickle. Save its arrays with `np.savez`, or its table as Parquet.",
}


def _members(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    if not zipfile.is_zipfile(path):
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        if len(members := _members(archive)) != 1:
            raise InputError(f"{path} is a zip of {', '.join(members[:4]) or 'nothing'}, and not of one table.")
        with archive.open(members[0]) as file:
            yield file


@contextmanager
def _as_text(path: Path) -> Iterator[IO[str]]:
    with _unpacked(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
        yield text


def _check_unpacked_size(path: Path) -> None:
    """These formats do not state it."""
    if path.suffix.lower() in _OPENERS:
        with _unpacked(path) as file:
            for size in itertools.accumulate(map(len, iter(lambda: file.read(2**24), b""))):
                check_size(f"{path}, unpacked,", size, MAX_DEMOS_BYTES)


def _is_header(names: list[str]) -> bool:
    return sum(map(bool, names)) > 1 and any(map(opens_action, names))


def _find_header(path: Path) -> tuple[int, str, list[str]]:
    """The first row with an action column and another beside it: its position, its separator and its names."""
    with _as_text(path) as file:
        for position, line in enumerate(itertools.islice(iter(lambda: file.readline(2**16), ""), _TITLE_ROWS)):
            if "\0" in line:
                raise InputError(f"{path} is not UTF-8 text: it is UTF-16, or no table at all. Save it as UTF-8 CSV.")
            for separator in "\t;,|":
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if _is_header(names):
                    return position, separator, [name.strip() for name in names]
    raise InputError(f"{path} {_NO_HEADER}. Give it a header row.")


def _below_header(table: Any, names: list[str]) -> Any:
    """Of a table whose first row is its header, which joined logs repeat."""
    table = table[(table != "").any(axis=1) & (table != table.iloc[0]).any(axis=1)]
    table.columns = names
    return table


def _read_csv(path: Path) -> Cells:
    position, separator, names = _find_header(path)
    _check_unpacked_size(path)
    with _as_text(path) as file:
        for _ in range(position):
            file.readline()
        table: Any = pd.read_csv(
            file,
            sep=separator,
            header=None,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    table = table.fillna("").apply(lambda column: column.str.strip())
    table.index += position + 1
    return Cells(_below_header(table, names), separator)


def _read_excel(path: Path) -> Cells:
    import_extra("openpyxl", "tables")
    with pd.ExcelFile(path, engine="openpyxl") as book:
        headers = {}
        for sheet in book.book.worksheets:
            cells = (sheet.max_row or 0) * (sheet.max_column or 0)
            check_size(f"The sheet {sheet.title!r}, to its last cell,", cells * _CELL_BYTES, MAX_DEMOS_BYTES)
            top: Any = pd.read_excel(
                book, sheet.title, header=None, nrows=_TITLE_ROWS, dtype=str, keep_default_na=False
            )
            rows = ([name.strip() for name in row] for row in top.fillna("").to_numpy())
            if header := next(((position, row) for position, row in enumerate(rows) if _is_header(row)), None):
                headers[sheet.title] = header
        if len(headers) > 1:
            raise InputError(f"The sheets {' and '.join(headers)} of {path} each hold a log. Keep one in the file.")
        if not headers:
            raise InputError(f"{path} {_NO_HEADER}. Give a sheet a header row.")
        title, (position, names) = headers.popitem()
        table: Any = pd.read_excel(book, title, header=None, dtype=object, keep_default_na=False)
    table.index += 1
    table = _below_header(table.iloc[position:], names + [""] * (table.shape[1] - len(names)))
    return Cells(table.loc[:, (table != "").any().to_numpy() | (table.columns != "")].infer_objects())


def _flat_columns(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A column of records becomes a column for each field."""
    for name, column in table.items():
        if re.fullmatch(_IGNORED, plain(str(name))):
            continue
        if len(column) and isinstance(column.iloc[0], dict):
            fields = pd.DataFrame([cell or {} for cell in column], index=column.index)
            yield from _flat_columns(fields, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", column


def _of_records(table: Any, path: Path) -> Cells:
    table = table.reset_index(drop=not any(table.index.names))
    table = pd.DataFrame(dict(_flat_columns(table)))
    table.index += 1
    if not any(map(opens_action, table.columns)):
        raise InputError(f"{path} has the fields {', '.join(table.columns[:12])}, and none named `action`.")
    return Cells(table)


def _read_json_lines(path: Path) -> Cells:
    _check_unpacked_size(path)
    with _as_text(path) as file, as_input_error(f"{path} is not JSON Lines: UTF-8, with one object on each line"):
        parts = pd.read_json(file, lines=True, chunksize=50_000, dtype=False, precise_float=True)  # pyright: ignore
        table = pd.concat(parts)
    return _of_records(table, path)


def _read_parquet(path: Path) -> Cells:
    described = import_extra("pyarrow.parquet", "tables").read_metadata(path)
    groups = map(described.row_group, range(described.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    size = sum(max(chunk.total_uncompressed_size, chunk.num_values * _CELL_BYTES) for chunk in chunks)
    check_size(f"{path}, unpacked,", size, MAX_DEMOS_BYTES)
    return _of_records(pd.read_parquet(path), path)


def _read(path: Path) -> Cells:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"PAR1"):
        return _read_parquet(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return _read_excel(path)
    for signature, problem in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise InputError(f"{path} {problem}")
    return _read_json_lines(path) if _JSON_LINES & set(map(str.lower, path.suffixes)) else _read_csv(path)


def read_cells(path: Path) -> Cells:
    cells = _read(path)
    names = cells.table.columns
    spare = names.duplicated() & [has_role(name, "index") for name in names]
    table = cells.table = cells.table.loc[:, ~spare & [not re.fullmatch(_IGNORED, plain(name)) for name in names]]
    if table.empty:
        raise InputError(f"{path} has a header, but no steps.")
    if table.columns.has_duplicates:
        raise InputError(f"The header names the column {table.columns[table.columns.duplicated()][0]!r} twice.")
    return cells
