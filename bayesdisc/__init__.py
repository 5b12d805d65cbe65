"""Find the differential equation behind noisy measurements, with error bars.

Public names are imported on first use, so that `import bayesdisc` costs nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "AmbiguityWarning": "errors",
    "InputError": "errors",
    "Library": "terms.library",
    "MisfitWarning": "errors",
    "polynomials": "terms.library",
    "trigonometric": "terms.library",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesdisc' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"bayesdisc.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
