"""Fields whose equations are known in closed form."""

import numpy as np
import xarray as xr

import bayesdisc as bd

DRIFT = {"u_t: u_x": -1.0, "u_t: u_xx": 0.1}
BURGERS = {"u_t: u*u_x": -1.0, "u_t: u_xx": 0.1}


def grid(*shape):
    return {
        axis: np.linspace(0, 2 if axis == "t" else 6, size)
        for axis, size in zip("txyz", shape, strict=False)
    }


def plane_waves(coordinates, rate=lambda k: -1j * k - 0.1 * k**2, seed=0, highest=3):
    """Twelve waves, each of which grows at `rate(*wavenumbers)`. By default they obey DRIFT."""
    rng, (t, *space) = np.random.default_rng(seed), np.ix_(*coordinates.values())
    u = 0
    for k in rng.uniform(-highest, highest, (12, len(space))):
        phase = sum(map(np.multiply, k, space)) + rng.uniform(0, 6)
        u = u + np.exp(rate(*k) * t + 1j * phase).real
    return xr.Dataset({"u": (tuple(coordinates), u)}, coordinates)


def burgers(coordinates):
    """Two shocks that merge, by the Cole-Hopf transform."""
    t, x = np.ix_(*coordinates.values())
    speeds, places = np.array([1.5, 0.3, -1.0]), np.array([0.0, -2.4, -7.6])
    parts = np.exp((-speeds * x[..., None] + speeds**2 * t[..., None] / 2 + places) / 0.2)
    return xr.Dataset({"u": (("t", "x"), parts @ speeds / parts.sum(-1))}, coordinates)


def noisy(field, level, seed=0):
    rng = np.random.default_rng(seed)
    return field.map(lambda u: u + level * float(u.std()) * rng.standard_normal(u.shape))


def found(result):
    table = bd.summary(result).query("selected")
    return table.set_index(table["equation"] + ": " + table["term"])


def assert_finds(result, truth, within=0.03):
    """The true terms alone, each within 4 sd of its weight, and with an sd that says something."""
    table = found(result)
    assert set(table.index) == set(truth)
    for label, weight in truth.items():
        mean, sd = table.loc[label, ["mean_if_present", "sd_if_present"]]
        assert abs(mean - weight) < 4 * sd < 4 * within * abs(weight), label
