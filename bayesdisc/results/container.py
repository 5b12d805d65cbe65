"""The one seam between the two generations of ArviZ: InferenceData (0.x) and DataTree (1.x)."""

import json
from functools import cache
from importlib.metadata import version
from typing import Any

import xarray as xr

from bayesdisc.errors import InputError

Result = Any  # arviz.InferenceData or xarray.DataTree

FORMAT = 1  # of saved results; see docs/results.md


@cache
def uses_datatree() -> bool:
    return not version("arviz").startswith("0.")


def pack(groups: dict[str, xr.Dataset], settings: dict[str, Any]) -> Result:
    """A result. Settings go in one JSON string, since netCDF attributes hold little else whole."""
    attrs = {"bayesdisc_format": FORMAT, "bayesdisc": json.dumps(settings)}
    if uses_datatree():
        tree = xr.DataTree(xr.Dataset(attrs=attrs))
        # Given to the constructor, each child would be copied once more.
        tree.children = {name: xr.DataTree(dataset) for name, dataset in groups.items()}
        return tree
    import arviz as az

    return az.InferenceData(attrs=attrs, **groups)


def settings(result: Result) -> dict[str, Any]:
    """What `pack` was given. Every verb starts here, which checks that it has a result."""
    attrs = getattr(result, "attrs", {})
    if "bayesdisc" not in attrs:
        raise InputError(
            f"Expected a result of bayesdisc, but got {type(result).__name__} without its "
            "settings. Pass what discover, regress or estimate returned, or az.from_netcdf of a "
            "saved one."
        )
    if attrs["bayesdisc_format"] > FORMAT:
        raise InputError(
            f"Expected a result of format {FORMAT} or lower, but this one has format "
            f"{attrs['bayesdisc_format']}. Upgrade bayesdisc to open it."
        )
    return dict(json.loads(attrs["bayesdisc"]))


def group_names(result: Result) -> list[str]:
    return list(result.children if isinstance(result, xr.DataTree) else result.groups())


def group(result: Result, name: str) -> xr.Dataset:
    found = result[name]
    return found.to_dataset() if isinstance(found, xr.DataTree) else found


def with_groups(result: Result, groups: dict[str, xr.Dataset]) -> Result:
    """A new result, with these groups added or replaced."""
    return pack(
        {name: group(result, name) for name in group_names(result)} | groups, settings(result)
    )
