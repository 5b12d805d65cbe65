"""NUTS samples the posterior that it claims to, and says when it has not."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oscillator import TRUTH, oscillator, selected
from scipy.stats import chisquare, t

import bayesdisc as bd
from bayesdisc.results.diagnostics import diagnosed


def assert_healthy(result):
    figures = result.sample_stats.attrs
    assert figures["divergences"] == 0
    assert figures["max_r_hat"] <= 1.01
    assert figures["min_ess_bulk"] >= 400
    assert "NUTS is not" not in str(bd.equations(result))


def test_the_whole_library_of_the_papers_example():
    data = oscillator().drop(columns="y_t")
    result = bd.discover(data, bd.polynomials(5), targets=["x_t"], method=bd.NUTS(), seed=0)
    assert_healthy(result)
    table = bd.summary(result)
    assert selected(table) == {"x_t: x", "x_t: y"}
    assert table["probability"].isna().all()
    assert result.posterior["weight"].shape == result.posterior["alpha"].shape == (4, 1000, 21)


def test_on_the_selected_terms_ml_ii_costs_nothing():
    data, library = oscillator(), bd.polynomials(5)
    quick = bd.discover(data, library, seed=0)
    full = bd.discover(data, library, method=bd.NUTS(terms="selected"), seed=0)
    assert_healthy(full)
    assert set(full.posterior["coefficient"].values) == set(TRUTH)
    table = bd.weight_table(quick, full)["NUTS"]
    assert table["width_ratio"].values == pytest.approx(1, abs=0.08)
    assert table["shift"].values == pytest.approx(0, abs=0.15)


def test_simulation_based_calibration():
    """Truths drawn from the prior rank uniformly among the draws (Talts and others, 2018)."""
    rng, ranks = np.random.default_rng(0), []
    method = bd.NUTS(a=0.7, b=0.1, c=3.0, d=2.0, chains=1, tune=100)
    design = rng.standard_normal((6, 3)) + rng.standard_normal((6, 1))
    for _ in range(100):
        alpha, beta = rng.gamma(0.7, 1 / 0.1, 3), rng.gamma(3.0, 1 / 2.0)
        weights = rng.normal(0, alpha**-0.5)
        target = rng.normal(design @ weights, beta**-0.5)
        posterior = bd.regress(design, target, method=method, draws=76, seed=rng).posterior
        draws = np.hstack([posterior[name].values[0, ::4] for name in ("weight", "alpha", "beta")])
        ranks.append((draws < [*weights, *alpha, beta]).sum(0))
    for rank in np.transpose(ranks):
        assert chisquare(np.bincount(rank // 4, minlength=5)).pvalue > 0.001


@pytest.mark.parametrize("assume", [[], ["x_t: x > 0"], ["x_t: x > 0", "x_t: 1 < 0"]])
def test_the_draws_match_quadrature(assume):
    """With α and β integrated out, the prior is Student's t and the likelihood a power law."""
    rng = np.random.default_rng(3)
    x = rng.normal(1, 1, 12)
    data = pd.DataFrame({"t": np.arange(12), "x": x, "x_t": 0.3 + rng.standard_normal(12)})
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 600)] * 2), axis=-1).reshape(-1, 2)
    misfit = ((data["x_t"].values - grid @ [np.ones(12), x]) ** 2).sum(1)
    density = t(2, scale=0.1**0.5).pdf(grid).prod(1) * (1 + misfit / 2) ** -(1 + 12 / 2)
    for sign, column, _ in zip((1, -1), (1, 0), assume, strict=False):
        density *= sign * grid[:, column] > 0
    mean = np.average(grid, 0, density)
    sd = np.sqrt(np.average((grid - mean) ** 2, 0, density))

    method = bd.NUTS(a=1, b=0.1, c=1, d=1, tune=200)
    result = bd.discover(data, ["1", "x"], assume=assume, method=method, seed=0)
    table = bd.summary(result)
    assert (table["mean"].values - mean) / sd == pytest.approx(0, abs=0.1)
    assert table["sd"].values == pytest.approx(sd, rel=0.08)
    assert not assume or result.posterior["weight"].sel(coefficient="x_t: x").min() > 0


def test_a_conserved_sum_holds_in_every_draw():
    times, rng = np.linspace(0, 3, 40), np.random.default_rng(0)
    a = np.exp(-times)
    noise = 0.01 * rng.standard_normal((2, 40))
    data = pd.DataFrame({"t": times, "a": a, "b": 1 - a, "a_t": noise[0] - a, "b_t": noise[1] + a})
    options = {"assume": "a + b = const", "method": bd.NUTS(chains=2, tune=200), "draws": 200}
    weight = bd.discover(data, ["a", "a^2"], seed=0, **options).posterior["weight"].values
    assert weight[..., :2] == pytest.approx(-weight[..., 2:])
    assert weight[..., 0].mean() == pytest.approx(-1, abs=0.03)


def test_the_default_prior_is_free_of_units_and_one_seed_gives_one_result():
    rng = np.random.default_rng(0)
    design, units = rng.standard_normal((40, 3)), 2.0 ** np.array([-40, 0, 30])
    target = design @ [1, 0, -1] + 0.2 * rng.standard_normal(40)
    plain, again, scaled = (
        bd.summary(bd.regress(*data, method=bd.NUTS(tune=200), draws=2000, seed=1))
        for data in [(design, target), (design, target), (design * units, 1e7 * target)]
    )
    pd.testing.assert_frame_equal(plain, again)
    assert (scaled["upper"] * units / 1e7).values == pytest.approx(plain["upper"].values, abs=0.02)


def test_chains_that_cross_slowly_between_rival_terms_run_longer():
    rng = np.random.default_rng(0)
    design = rng.standard_normal((50, 1)).repeat(2, axis=1)
    target = design[:, 0] + 0.1 * rng.standard_normal(50)
    plain, longer = (
        bd.regress(design, target, method=bd.NUTS(a=0.25, tune=200, thin=thin), draws=800, seed=0)
        for thin in (1, None)
    )
    before, after = (result.sample_stats.attrs["min_ess_bulk"] for result in (plain, longer))
    assert after > 2 * before
    assert longer.posterior["weight"].shape == (4, 200, 2)
    assert bd.summary(longer)["mean"].values == pytest.approx(0.5, abs=0.15)
    assert "rival terms" in " ".join(str(bd.equations(longer)).split())


def test_bad_chains_are_reported_and_ml_ii_gets_no_verdict(caplog):
    data = oscillator()
    short = bd.discover(data, ["x", "y"], method=bd.NUTS(tune=50), draws=100, seed=0)
    assert "ESS falls to" in str(bd.equations(short))
    assert "ESS falls to" in caplog.text
    assert not hasattr(bd.discover(data, ["x", "y"], draws=8), "sample_stats")


def test_divergences_and_chains_that_disagree_are_named():
    draws = np.random.default_rng(0).standard_normal((4, 500)) + np.arange(4)[:, None]
    posterior = xr.Dataset({"weight": (("chain", "draw"), draws)})
    statistics = xr.Dataset({"diverging": (("chain", "draw"), draws == draws.max())})
    _, (note,) = diagnosed(posterior, statistics)
    assert "1 of 2,000 draws diverged" in note
    assert "R-hat reaches 1.5" in note


@pytest.mark.parametrize(
    "option",
    [{"terms": "best"}, {"chains": 0}, {"tune": 1.5}, {"target_accept": 1}, {"a": None}, {"b": -1}],
)
def test_bad_options_are_named(option):
    with pytest.raises(bd.InputError, match=f"`{next(iter(option))}`"):
        bd.NUTS(**option)


def test_too_many_weights_are_refused():
    design = np.random.default_rng(0).standard_normal((20, 501))
    with pytest.raises(bd.InputError, match="at most 500 weights"):
        bd.regress(design, design[:, 0], method=bd.NUTS())
