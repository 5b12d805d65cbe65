"""Read a unit or a constant, such as "m/s" or "9.8 m/s^2", with pint."""

import math
import re
from functools import cache
from typing import Any, NamedTuple

from bayesdisc.errors import InputError
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr

_LONGEST = 100
_NUMBER_FIRST = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)?\s*\*?\s*(.*)", re.S)
_BARE_EXPONENT = re.compile(r"(?<=[a-zA-Z])(-?\d)\b")  # netCDF files write "m2 s-1"
_WHOLE_NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")


class Measure(NamedTuple):
    """A value v in some unit is factor * v + offset in SI units."""

    dimension: Expr
    factor: float = 1.0
    offset: float = 0.0


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def split_quantity(text: str) -> tuple[float | None, str]:
    """The number that a text starts with, if any, and its unit."""
    number, unit = _NUMBER_FIRST.findall(text)[0]
    return float(number) if number else None, f"1{unit}" if unit[:1] == "/" else unit.strip()


def measure(text: str, name: str) -> Measure:
    """The unit of `name`. It may start with a number, as "1000 kg" does."""
    size, unit = split_quantity(text)
    # pint would work out 9^9^9 exactly; as floats, it overflows at once.
    unit = _WHOLE_NUMBER.sub(r"\g<0>.0", _BARE_EXPONENT.sub(r"^\1", unit))
    try:
        if len(text) > _LONGEST:
            raise ValueError("it is too long")
        parsed = _registry().parse_units(unit)
        zero, one, two = (
            _registry().Quantity(value, parsed).to_base_units().magnitude for value in (0, 1.0, 2.0)
        )
        if not math.isclose(two - one, one - zero):
            raise ValueError("its scale is not linear")
        factor = (1 if size is None else size) * (one - zero)
        if not 0 < factor < math.inf:
            raise ValueError("its size is not a positive number")
    except Exception as error:  # pint raises whatever its tokenizer and its arithmetic do
        reason = f" ({error})" if type(error) is ValueError else ""
        raise InputError(
            f"Expected a unit that pint knows for {name!r}, but got {text[:_LONGEST]!r}{reason}. "
            "Write it as in 'm/s^2', or '1' for a pure number."
        ) from None
    powers = parsed.dimensionality.items()
    dimension = ex.multiply(*(ex.power(ex.variable(d[1:-1]), ex.number(n)) for d, n in powers))
    return Measure(dimension, float(f"{factor:.12g}"), zero)
