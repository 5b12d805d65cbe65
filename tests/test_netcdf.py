"""netCDF files as instruments and models save them, for a time series and for a field."""

import numpy as np
import pytest
import xarray as xr

from bayesdisc.data.netcdf import UNWRITTEN
from bayesdisc.errors import InputError
from bayesdisc.verbs.question import read

T, X = np.arange(20.0), np.arange(8.0)


def with_attrs(name, **attrs):
    return lambda data: data.assign({name: data[name].assign_attrs(attrs)})


def encoded(hole, **encoding):
    def change(data):
        data["u"][3] = hole
        data["u"].encoding = encoding
        return data

    return change


HOLES = {
    "packed": encoded(np.nan, dtype="i2", scale_factor=1e-4, add_offset=2, _FillValue=-32767),
    "unwritten": encoded(UNWRITTEN, dtype="f4", _FillValue=None),
}
FORMS = HOLES | {
    "dates": with_attrs("time", units="days since 1900-01-01"),
    "no leap years": with_attrs("time", units="days since 2000-01-01", calendar="noleap"),
    "months": with_attrs("time", units="months since 1960-01-01"),
    "a state in days": with_attrs("u", units="days"),
    "upper case": lambda data: data.rename(time="TIME"),
    "one level": lambda data: data.expand_dims(level=[5.0], axis=1),
    "records": lambda data: data.rename_dims(time="record"),
    "flags": lambda data: data.assign(qc=(data["u"] > 0).astype("i1").assign_attrs(flag_values=1)),
    "bounds": lambda data: with_attrs("time", bounds="edges")(
        data.assign(edges=(("time", "side"), np.column_stack([T, T + 1])))
    ),
}


def dataset(field):
    data = xr.Dataset({"u": (("time", "x"), np.sin(T[:, None] / 3 + X) + 2)}, {"time": T, "x": X})
    return data if field else data.isel(x=0, drop=True)


def opened(path):
    return read(path, None, time=None, run=None, states=None, inputs=None, noise=None)


@pytest.mark.parametrize(("field", "engine"), [(False, "h5netcdf"), (True, "scipy")])
@pytest.mark.parametrize("form", FORMS)
def test_the_measurements_are_found(tmp_path, form, field, engine):
    FORMS[form](dataset(field)).to_netcdf(tmp_path / "data.nc", engine=engine)
    data, kept = opened(tmp_path / "data.nc"), (T != 3) | (form not in HOLES)
    assert data.states == ("u",)
    if field:
        u = np.asarray(data.grids[0].values["u"])[0]
        filled = np.isfinite(u).all(axis=1)
        t, u = data.grids[0].coordinates[0][filled], u[filled]
    else:
        t, u = data.t, data.columns["u"]
    assert t == pytest.approx(T[kept])
    assert u == pytest.approx(dataset(field)["u"].values[kept], abs=1e-4)


def test_one_group_is_read_and_several_are_refused(tmp_path):
    dataset(False).to_netcdf(tmp_path / "one.nc", group="a", engine="h5netcdf")
    assert opened(tmp_path / "one.nc").t == pytest.approx(T)
    tree = xr.DataTree.from_dict({"a": dataset(False), "b": dataset(False)})
    tree.to_netcdf(tmp_path / "two.nc", engine="h5netcdf")
    with pytest.raises(InputError, match="2 groups"):
        opened(tmp_path / "two.nc")
