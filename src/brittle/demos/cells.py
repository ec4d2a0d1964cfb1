"""The cells of a table as numbers, vectors and flags. A cell that cannot be read for certain is named."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from brittle.errors import InputError

_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "1,0"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "0", "0.0", "0,0"), False
)
_DECORATION = r"np\.\w+|array|tensor|,?\s*dtype=[\w.]+|[\[\]()]"


def _as_numbers(texts: Any) -> np.ndarray:
    """Whole numbers stay integers, since a float cannot hold the largest."""
    texts = np.asarray(texts, object)
    numbers = np.asarray(pd.to_numeric(texts, errors="coerce"))
    if numbers.dtype.kind == "f" and np.isfinite(numbers).all():
        with suppress(ValueError):  # pandas takes more spellings than Python, but may miss a float's last bits
            return texts.astype(float)
    return numbers


class Cells:
    """`table` holds text, and its index is the row's number in the file."""

    def __init__(self, table: Any, separator: str) -> None:
        self.table = table
        self._separator = separator

    def refuse(self, column: str, bad: Any, problem: str) -> None:
        if bad.any():
            row = self.table.index[np.argmax(bad)]
            raise InputError(f"Row {row}, column {column!r}: {self.table.at[row, column]!r} {problem}")

    def _text(self, column: str) -> Any:
        return self.table[column].str.replace("−", "-")

    def _is_decimal_mark(self, mark: str, columns: list[str]) -> bool:
        """Whether some cell uses the mark in a way that cannot be a thousands separator."""
        pattern = rf"[-+]?(?:0?[{mark}]\d+|\d+[{mark}](?:\d{{1,2}}|\d{{4,}})|\d+[{mark}]\d+[eE][-+]?\d+)"
        return any(self._text(column).str.fullmatch(pattern).any() for column in columns)

    def numbers(self, columns: list[str]) -> np.ndarray:
        """Columns of single numbers, with a decimal point or a decimal comma."""
        parsed = []
        for column in columns:
            text = self._text(column)
            for mark, other in (",.", ".,"):
                grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
                if grouped.any() and not self._is_decimal_mark(mark, [column]):
                    everything = list(self.table.columns)
                    usual = mark == "." or self._separator == ";" or self._is_decimal_mark(mark, everything)
                    if not usual or self._is_decimal_mark(other, everything):
                        self.refuse(
                            column, grouped, "could be a decimal or a thousand. Save it without digit grouping."
                        )
            values = _as_numbers(text.str.replace(",", "."))
            self.refuse(
                column, ~np.isfinite(values), "is not a finite number. Correct it, or remove the row's episode."
            )
            parsed.append(values)
        return np.stack(parsed, axis=1)

    def holds_vectors(self, column: str) -> bool:
        first = self.table[column].iloc[0]
        listed = len(first.split()) > 1 or first.count(",") > 1 or (first.count(".") > 1 and "," in first)
        return first.startswith(("[", "(", "array", "tensor")) or listed

    def vectors(self, column: str) -> np.ndarray:
        """A column of printed lists or arrays."""
        text = self._text(column)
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
        self.refuse(column, ~np.isfinite(values).all(1), "is not a list of finite numbers.")
        return values

    def values(self, columns: list[str]) -> np.ndarray:
        return (
            self.vectors(columns[0]) if len(columns) == 1 and self.holds_vectors(columns[0]) else self.numbers(columns)
        )

    def flags(self, column: str) -> np.ndarray:
        flags = self.table[column].str.lower().str.strip("[]").map(_FLAGS)
        self.refuse(column, flags.isna(), "is neither true nor false. Use true and false, or 1 and 0.")
        return flags.to_numpy(bool)

    def flag_rows(self, columns: list[str]) -> np.ndarray:
        """A column for each flag, or one column of printed lists of them."""
        if len(columns) > 1:
            return np.stack([self.flags(column) for column in columns], axis=1)
        text = self.table[columns[0]].str.replace(r"(?i)(np\.)?true_?", " 1 ", regex=True)
        return self._vectors(columns[0], text.str.replace(r"(?i)(np\.)?false_?", " 0 ", regex=True))

    def times(self, column: str) -> np.ndarray:
        """Numbers or ISO dates, and NaN for anything else."""
        text = self.table[column].str.replace(",", ".")
        if np.isfinite(_as_numbers(text.iloc[:1])).all():
            return _as_numbers(text)
        dates: Any = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        return (dates - dates.min()).dt.total_seconds().to_numpy()
