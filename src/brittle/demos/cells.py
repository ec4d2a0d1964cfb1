"""The cells of a table as numbers, vectors and flags. A cell that cannot be read for certain is named."""

import itertools
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from brittle.errors import InputError

_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "1,0"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "0", "0.0", "0,0"), False
)
_DECORATION = r"np\.\w+|array|tensor|,?\s*dtype=[\w.]+|[\[\]()]"
_NOT_FINITE = r"(?is)|(?=.*(?:nan|inf|null|none))(?:nan|inf(?:inity)?|null|none|[-+\de.,;\s])*"


def _as_numbers(texts: Any) -> np.ndarray:
    """Whole numbers stay integers, since a float cannot hold the largest."""
    texts = np.asarray(texts, object)
    numbers = np.asarray(pd.to_numeric(texts, errors="coerce"))
    if numbers.dtype.kind == "f" and np.isfinite(numbers).all():
        with suppress(ValueError):  # pandas takes more spellings than Python, but may miss a float's last bits
            return texts.astype(float)
    return numbers


class Cells:
    """`table` holds text, or values that the file itself has typed. Its index is the row's number in the file."""

    def __init__(self, table: Any, separator: str = "") -> None:
        self.table = table
        self._separator = separator
        self.allows_nan = False  # and infinity, which a faulty worker may really have sent

    def refuse(self, column: str, bad: Any, problem: str) -> None:
        if bad.any():
            row = self.table.index[np.argmax(bad)]
            raise InputError(f"Row {row}, column {column!r}: {self.text(column).at[row]!r} {problem}")

    def _refuse_unless_finite(self, column: str, values: np.ndarray, problem: str) -> None:
        bad = np.asarray(~np.isfinite(values).reshape(len(values), -1).all(1))
        if self.allows_nan and bad.any():
            bad[bad] = ~self.text(column)[bad].str.replace(_DECORATION, " ", regex=True).str.fullmatch(_NOT_FINITE)
        self.refuse(column, bad, problem)

    def text(self, column: str) -> Any:
        values = self.table[column]
        return values.astype(str).where(values.notna(), "").str.replace("−", "-")

    def _is_typed(self, column: str) -> bool:
        """As numbers or flags."""
        return self.table[column].dtype.kind in "biuf"

    def _is_listed(self, column: str) -> bool:
        return isinstance(self.table[column].iloc[0], list | np.ndarray)

    def _typed(self, column: str) -> np.ndarray:
        values = self.table[column]
        return values.to_numpy(float, na_value=np.nan) if values.hasnans else values.to_numpy() + 0

    def is_empty(self, column: str) -> Any:
        return self.table[column].isna() if self._is_typed(column) else self.text(column) == ""

    def labels(self, column: str) -> np.ndarray:
        return self._typed(column) if self._is_typed(column) else self.text(column).to_numpy()

    def holds_words(self, column: str) -> bool:
        if self._is_typed(column) or self._is_listed(column):
            return False
        return self.text(column).iloc[:: 1 + len(self.table) // 1000].str.fullmatch(r"<?[^\W\d][^()]*").mean() > 0.5

    def _is_decimal_mark(self, mark: str, columns: list[str]) -> bool:
        """Whether some cell uses the mark in a way that cannot be a thousands separator."""
        pattern = rf"[-+]?(?:0?[{mark}]\d+|\d+[{mark}](?:\d{{1,2}}|\d{{4,}})|\d+[{mark}]\d+[eE][-+]?\d+)"
        written = (column for column in columns if not self._is_typed(column) and not self._is_listed(column))
        return any(self.text(column).str.fullmatch(pattern).any() for column in written)

    def _written_numbers(self, column: str) -> np.ndarray:
        """With a decimal point or a decimal comma."""
        text = self.text(column)
        for mark, other in (",.", ".,"):
            grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
            if grouped.any() and not self._is_decimal_mark(mark, [column]):
                everything = list(self.table.columns)
                usual = mark == "." or self._separator == ";" or self._is_decimal_mark(mark, everything)
                if not usual or self._is_decimal_mark(other, everything):
                    self.refuse(column, grouped, "could be a decimal or a thousand. Save it without digit grouping.")
        return _as_numbers(text.str.replace(",", "."))

    def _numbers(self, column: str) -> np.ndarray:
        values = self._typed(column) if self._is_typed(column) else self._written_numbers(column)
        self._refuse_unless_finite(column, values, "is not a finite number. Correct it, or remove the row's episode.")
        return values

    def _lists(self, column: str) -> np.ndarray:
        """A row of all the numbers in each cell's list, which may hold lists."""
        count = len(self.table)
        items = self.table[column].to_numpy()
        while len(items) and isinstance(items[0], list | np.ndarray):
            lengths = np.fromiter((len(item) if hasattr(item, "__len__") else -1 for item in items), int)
            odd = (lengths != lengths[0]).reshape(count, -1).any(1)
            self.refuse(column, odd, "is not a list of the same shape as the first row's.")
            is_typed = isinstance(items[0], np.ndarray)
            items = np.concatenate(items) if is_typed else np.fromiter(itertools.chain.from_iterable(items), object)
        values = (np.asarray(pd.to_numeric(items, errors="coerce")) + 0).reshape(count, -1)
        self._refuse_unless_finite(column, values, "is not a list of finite numbers.")
        return values

    def holds_vectors(self, column: str) -> bool:
        if self._is_listed(column):
            return True
        first = str(self.table[column].iloc[0])
        listed = len(first.split()) > 1 or first.count(",") > 1 or (first.count(".") > 1 and "," in first)
        return first.startswith(("[", "(", "array", "tensor")) or listed

    def _vector_rows(self, column: str) -> np.ndarray:
        """A column of lists, or of printed lists or arrays."""
        if self._is_listed(column):
            return self._lists(column)
        text = self.text(column)
        self.refuse(column, text.str.fullmatch(r"\([\d.]+\)"), "may be negative. Use a minus sign, or no brackets.")
        return self._vectors(column, text)

    def _vectors(self, column: str, text: Any) -> np.ndarray:
        text = text.str.replace(_DECORATION, " ", regex=True).str.strip()
        if (
            text.str.contains(r"\d,\d").any()
            and not text.str.contains(r"\.|,\s").any()
            and text.str.contains(r"[\s;]").any()
        ):
            text = text.str.replace(",", ".")  # decimal commas, between spaces or semicolons
        text = text.str.replace(r"[\s,;]+", " ", regex=True).str.strip()
        counts = text.str.count(" ").to_numpy() + 1
        usual = int(np.median(counts))
        self.refuse(column, counts != usual, f"does not hold {usual} numbers, as the other rows do.")
        parts = []
        for start in range(0, len(text), 50_000):  # in parts, since each number is a Python string for a moment
            words = " ".join(text.iloc[start : start + 50_000]).split(" ")
            parts.append(_as_numbers(words).reshape(-1, usual))
        values = np.concatenate(parts)
        self._refuse_unless_finite(column, values, "is not a list of finite numbers.")
        return values

    def values(self, columns: list[str]) -> np.ndarray:
        """Side by side."""
        return np.column_stack(
            [self._vector_rows(one) if self.holds_vectors(one) else self._numbers(one) for one in columns]
        )

    def width(self, columns: list[str]) -> int:
        """How many numbers they hold in the first row."""
        first = Cells(self.table.iloc[:1], self._separator)
        first.allows_nan = self.allows_nan
        return sum(first.values([column]).size if self.holds_vectors(column) else 1 for column in columns)

    def flags(self, column: str) -> np.ndarray:
        if self._is_typed(column):
            values = self._typed(column)
        else:
            values = self.text(column).str.lower().str.strip("[] ").map(_FLAGS).to_numpy(float, na_value=np.nan)
        self.refuse(column, ~np.isin(values, (0, 1)), "is neither true nor false. Use true and false, or 1 and 0.")
        return values.astype(bool)

    def flag_rows(self, columns: list[str]) -> np.ndarray:
        """A column for each flag, or one column of printed lists of them."""
        if len(columns) > 1:
            return np.stack([self.flags(column) for column in columns], axis=1)
        if self._is_listed(columns[0]):
            return self._lists(columns[0])
        text = self.text(columns[0]).str.replace(r"(?i)(np\.)?true_?", " 1 ", regex=True)
        return self._vectors(columns[0], text.str.replace(r"(?i)(np\.)?false_?", " 0 ", regex=True))

    def times(self, column: str) -> np.ndarray:
        """Numbers or ISO dates, and NaN for anything else."""
        if self._is_typed(column):
            return self._typed(column)
        text = self.text(column).str.replace(",", ".")
        if np.isfinite(_as_numbers(text.iloc[:1])).all():
            return _as_numbers(text)
        dates: Any = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        return (dates - dates.min()).dt.total_seconds().to_numpy()
