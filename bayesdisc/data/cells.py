"""Find the numbers in cells of text."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesdisc.arrays import Floats

Cells = NDArray[Any]  # one column: floats, dates, durations, or tidy text as objects

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "nat", "<na>", "null", "(null)", "none", "nil", "\\n"}
    | {"missing", "nd", "n.d.", "n/d", "no data", "not available", "unknown", "?", "*"}
    | {"-", "--", "---", "–", "—", ".", "..", "..."}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
)
_POINT = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][-+]?\d+)?")
_GROUPING = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
_UNIT = re.compile(r"(?<=\d)\s*(%|[^\W\d][^\W\d/]*(?:/[^\W\d]+)?|°\w?)$")
_VALUE = re.compile(r"[-+−]?(?:[.,]?\d|inf(?:inity)?$)|[^\W\d]{3,9}\.?[ -]\d\d?,? ?\d\d", re.I)


def is_value(cell: str) -> bool:
    """Whether a cell starts as a number or a date does."""
    return _VALUE.match(cell) is not None


def tidy(cells: Iterable[object]) -> list[str]:
    """Cells as stripped text, with "" for every spelling of "missing"."""
    texts = (str(cell).strip() for cell in cells)
    return ["" if text.lower() in MISSING else text for text in texts]


def cells_of(column: Any) -> Cells:
    """A Series or an Index as floats, dates (in UTC), durations or objects."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(column).to_timestamp().to_numpy()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return pd.DatetimeIndex(column).tz_convert(None).to_numpy()
    if column.dtype.kind in "fiub":
        return column.to_numpy(float, na_value=np.nan)
    return column.to_numpy() if column.dtype.kind in "mM" else column.to_numpy(object)


def is_empty(column: Cells) -> Cells:
    return column == "" if column.dtype == object else pd.isna(column)


def _bare(texts: list[str]) -> list[str]:
    """Without spaces between thousands, typeset minus signs, or a unit that every cell has."""
    units = {match and match[1] for match in map(_UNIT.search, filter(None, texts))}
    # A duration such as "5 min" loses its unit too: all its cells count the same thing.
    unit = units.pop() or "" if len(units) == 1 else ""
    return [_GROUPING.sub("", t.removesuffix(unit).rstrip()).replace("−", "-") for t in texts]


def _marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: "1,5" proves a comma, "1,500" nothing."""
    readings = {(bool(_POINT.fullmatch(t)), bool(_COMMA.fullmatch(t))) for t in texts}
    return {"." if point else "," for point, comma in readings if point != comma}


def _floats(texts: Iterable[str]) -> Floats | None:
    try:
        return np.array([float(text or "nan") for text in texts])
    except ValueError:
        return None


def read_numbers(columns: dict[str, Cells], mark: str = "") -> dict[str, Cells]:
    """Turn columns of objects into floats, or else into tidy text.

    A column's own cells decide its decimal mark; failing that, the other columns'; then `mark`.
    """
    texts = {name: tidy(column) for name, column in columns.items()}
    plain = {name: _floats(cells) for name, cells in texts.items()}
    if any(v is None and any(map(is_value, texts[name])) for name, v in plain.items()):
        bare = {name: _bare(cells) for name, cells in texts.items()}
        proven = {name: _marks(cells) for name, cells in bare.items()}
        elsewhere = set().union(*proven.values()) or set(mark)
        for name, cells in bare.items():
            marks = proven[name] or elsewhere
            if marks == {","}:
                plain[name] = _floats(map(_from_comma, cells))
            elif marks == {"."}:
                plain[name] = _floats(map(_from_point, cells))
            else:
                plain[name] = _floats(cells)
    return {name: np.array(texts[name], object) if v is None else v for name, v in plain.items()}


def _from_comma(text: str) -> str:
    return text.replace(".", "").replace(",", ".") if _COMMA.fullmatch(text) else text


def _from_point(text: str) -> str:
    return text.replace(",", "") if _POINT.fullmatch(text) else text


def first_fault(texts: Cells) -> tuple[int, str]:
    """The row that keeps a column of text from being numbers, and the remedy."""
    bare = _bare(list(texts))
    for row, text in enumerate(bare):
        if _floats([_from_point(text)]) is None and _floats([_from_comma(text)]) is None:
            return row, "Correct it, or empty the cell."
    row = next((row for row, text in enumerate(bare) if "," in text), 0)
    return row, (
        "Its comma could mark decimals or thousands. "
        "Use one decimal mark throughout, and no thousands separators."
    )
