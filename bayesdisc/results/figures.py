"""Numbers, written to the digits that their error bars support."""

import math

_MOST_DIGITS = 7


def figures(mean: float, sd: float) -> tuple[str, str, int]:
    """The mean, the sd ("" if there is none) and a power of ten that multiplies both."""
    largest = max(abs(mean), sd if 0 < sd < math.inf else 0)
    size = math.floor(math.log10(largest)) if 0 < largest < math.inf else 0
    exponent = 0 if -4 < size < 5 else size
    if not 0 < sd < math.inf:
        return f"{mean / 10.0**exponent:.6g}", "", exponent
    last = min(math.floor(math.log10(sd / 2.5)), size - 1)  # sd 0.024 keeps two digits, 0.06 one
    last = max(last, size + 1 - _MOST_DIGITS)
    decimals = max(exponent - last, 0)
    # An error bar below the last digit is rounded up to it, not down to zero.
    shown = (value / 10.0**exponent for value in (mean, max(sd, 10.0 ** (exponent - decimals))))
    value, error = (f"{value:z.{decimals}f}" for value in shown)
    return value, error, exponent


def with_error(mean: float, sd: float) -> str:
    """Such as "0.54(±0.06)" or "2.00(±0.03)e-5"."""
    value, error, exponent = figures(mean, sd)
    return value + (f"(±{error})" if error else "") + (f"e{exponent}" if exponent else "")
