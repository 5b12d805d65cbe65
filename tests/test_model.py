"""The PyMC model is the one whose evidence ML-II maximises, and whose posterior NUTS samples."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
from oscillator import TRUTH, noisy_states, oscillator
from pymc.model.transform.conditioning import remove_value_transforms
from scipy.stats import multivariate_normal, norm

import bayesdisc as bd

DATA = oscillator(samples=30)


@pytest.fixture(autouse=True)
def _interpreted():
    """These models are so small that compiling them would take longer than running them."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def log_density(model, names, **point):
    model = remove_value_transforms(model)
    return model.compile_logp([model[name] for name in names])(point)


def conditional(model, alpha, beta):
    """(3.9) to (3.11)"""
    phi, eta = model["Phi"].get_value(), np.append(DATA["x_t"], DATA["y_t"])
    weighted = phi.T * np.repeat(beta, len(DATA))
    covariance = np.linalg.inv(weighted @ phi + np.diag(alpha))
    return multivariate_normal(covariance @ weighted @ eta, covariance)


def test_the_evidence_of_ml_ii_is_that_of_both_models():
    estimates = bd.discover(DATA, ["x", "y"], method=bd.MLII(threshold=0)).estimates
    point = {"alpha": estimates["alpha"].values, "beta": estimates["beta"].values}
    plain, collapsed = (bd.model(DATA, ["x", "y"], collapsed=flag) for flag in (False, True))
    given = conditional(plain, **point)
    weight = given.rvs(random_state=0)
    joint = log_density(plain, ["eta", "weight"], weight=weight, **point)
    potential = log_density(collapsed, ["log_evidence"], standard_weight=weight, **point)
    assert joint - given.logpdf(weight) == pytest.approx(float(estimates["log_evidence"]))
    assert potential == pytest.approx(float(estimates["log_evidence"]))


def test_collapsing_leaves_the_density_as_it_was():
    """On the whole library, with the user's hyperpriors, at points drawn at random."""
    options = {"terms": "all", "a": 2.0, "b": 0.5, "c": 3.0, "d": 0.1}
    plain, collapsed = (
        bd.model(DATA, bd.polynomials(2), collapsed=flag, **options) for flag in (False, True)
    )
    rng = np.random.default_rng(0)
    point = {"alpha": rng.gamma(2, 2, 12), "beta": rng.gamma(3, 10, 2)}
    normals, bare = rng.standard_normal(12), remove_value_transforms(collapsed)
    inputs = {bare[name]: value for name, value in {**point, "standard_weight": normals}.items()}
    weight, given = bare["weight"].eval(inputs), conditional(plain, **point)
    assert (weight - given.mean) @ np.linalg.solve(given.cov, weight - given.mean) == pytest.approx(
        normals @ normals
    )
    whole = log_density(plain, ["alpha", "beta", "weight", "eta"], weight=weight, **point)
    rest = log_density(
        collapsed, ["alpha", "beta", "log_evidence"], standard_weight=normals, **point
    )
    assert whole == pytest.approx(rest + given.logpdf(weight))


def test_pm_sample_is_healthy_and_agrees_with_nuts():
    model = bd.model(DATA, bd.polynomials(3))
    assert set(model.coords["coefficient"]) == set(TRUTH)
    options = {"progressbar": False, "random_seed": 0, "compute_convergence_checks": False}
    plain = pm.sample(400, tune=200, chains=1, nuts_sampler="pymc", model=model, **options)
    assert not plain.sample_stats["diverging"].any()
    assert az.ess(plain)["weight"].min() > 200
    method = bd.NUTS(terms="selected", tune=200)
    ours = bd.discover(DATA, bd.polynomials(3), method=method, draws=2000, seed=0).posterior
    for name, scale in (("weight", np.asarray), ("alpha", np.log), ("beta", np.log)):
        theirs, own = (scale(p[name].values) for p in (plain.posterior, ours))
        shift = (theirs.mean((0, 1)) - own.mean((0, 1))) / own.std((0, 1))
        assert shift == pytest.approx(0, abs=0.25)
        assert theirs.std((0, 1)) == pytest.approx(own.std((0, 1)), rel=0.25)

    replicas = pm.sample_posterior_predictive(plain, model, progressbar=False, random_seed=0)
    errors = replicas.posterior_predictive["eta"] - plain.observed_data["eta"]
    assert float(errors.std()) == pytest.approx(0.1 * np.sqrt(2), rel=0.25)


def test_a_model_can_be_extended_and_drawn_from():
    with bd.model(noisy_states(), ["x", "y"], a=3, b=2) as model:
        pm.Normal("gauge", model["weight"][1], 0.1, observed=2.0)
        prior = pm.sample_prior_predictive(1000, random_seed=0)
    assert float(prior.prior["alpha"].mean()) == pytest.approx(3 / 2, rel=0.05)
    assert float(prior.prior["weight"].var()) == pytest.approx(2 / (3 - 1), rel=0.15)
    assert np.isfinite(prior.prior_predictive["eta"]).all()
    point = {"weight": np.full(4, 1.9), "alpha": np.ones(4), "beta": np.ones(1)}
    assert log_density(model, ["gauge"], **point) == pytest.approx(norm(1.9, 0.1).logpdf(2))


def test_a_known_sign_rules_out_the_other():
    model = bd.model(DATA, {"x_t": ["x", "y"], "y_t": ["x"]}, assume="x_t: x < 0")
    place = model.coords["coefficient"].index("x_t: x")
    point = {"alpha": np.ones(3), "beta": np.ones(2)}
    for value, expected in ((-1, 0), (1, -np.inf)):
        weight = np.where(np.arange(3) == place, value, 1.0)
        assert log_density(model, ["known_signs"], weight=weight, **point) == expected
