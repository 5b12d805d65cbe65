"""The parts of the implicit search, against dense algebra and brute force."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdisc.data.read import read_table
from bayesdisc.implicit import algebra
from bayesdisc.implicit.rows import banded
from bayesdisc.implicit.rows.samples import sample_rows
from bayesdisc.implicit.search.prior import Prior, cost_of, prior_of
from bayesdisc.implicit.search.relation import fit_relation
from bayesdisc.implicit.search.screen import Terrain, screen
from bayesdisc.terms import expression as ex
from bayesdisc.terms.library import Term
from bayesdisc.terms.parser import Scope, parse

SCOPE = Scope(("x", "y"))


def test_banded_rows_equal_the_dense_ones():
    rng = np.random.default_rng(0)
    columns, local, starts = (
        rng.normal(size=(12, 4)),
        rng.normal(size=(4, 12, 7)),
        3 * np.arange(12),
    )
    dense = np.zeros((4, 12, 40))
    for row, start in enumerate(starts):
        dense[:, row, start : start + 7] = local[:, row]
    places, weights = np.array([0, 2, 3]), np.array([1.0, -0.5, 2.0])
    jacobian, residual = np.tensordot(weights, dense[places], 1), columns[:, places] @ weights
    noise = np.linalg.lstsq(jacobian, residual)[0]
    root = np.linalg.cholesky(jacobian @ jacobian.T)
    exact = np.linalg.solve(root, np.column_stack([columns - (dense @ noise).T, residual]))
    found = banded.corrected(columns, local, starts, 2, places, weights, np.arange(4))
    assert found == pytest.approx(exact, abs=1e-7)


def test_a_line_is_fitted_by_orthogonal_distance():
    rng = np.random.default_rng(0)
    t = np.linspace(0, 1, 50)
    points = np.array([t, 2 * t + 1]) + rng.normal(0, 0.05, (2, 50))
    table = read_table({"t": t, "x": points[0], "y": points[1]}, noise={"x": 0.05, "y": 0.05})
    source = sample_rows(table, [Term(text, parse(text, SCOPE)) for text in "1xy"], ["t"])
    fit = fit_relation(source, np.arange(3), np.array([-0.5, -0.4, 1.0]), 1e6, np.inf)
    _, sizes, axes = np.linalg.svd(points.T - points.mean(1))
    _, a, b = fit.weights / source.sizes
    assert a / b == pytest.approx(axes[1, 0] / axes[1, 1], rel=1e-4)
    assert fit.chi2 == pytest.approx((sizes[1] / 0.05) ** 2, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_screen_finds_the_best_set_of_each_size(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(30, 9)) @ rng.normal(size=(9, 9))
    columns /= np.linalg.norm(columns, axis=0)
    gram, anchor, cost = columns.T @ columns, rng.normal(size=9), rng.uniform(0, 2, 9)
    leads, none = np.arange(9) < 3, np.zeros((0, 9), np.intp)
    prior = Prior(cost, leads, np.zeros(9, bool), np.arange(9))
    terrain = Terrain(gram, anchor, prior, np.ones(9), none, 2.0, 0.0, 0.0)
    beams = screen(terrain, 5, 16, np.zeros(0, np.intp))

    def loss(own):
        signal = anchor[own] @ np.linalg.solve(gram[own][:, own], anchor[own])
        return cost[own].sum() - 2 * np.log(signal)

    for size in range(2, 6):
        sets = map(list, combinations(range(9), size))
        own = list(beams.members[size].reshape(-1, 6)[beams.loss[size].argmin(), :size])
        assert loss(own) == pytest.approx(min(map(loss, filter(lambda s: leads[s].any(), sets))))


def test_the_products_of_a_denominator_cost_the_same_whatever_their_degree():
    texts = ["x_t", "x^2*x_t", "1", "x", "x^2", "x^3", "y^3"]
    prior = prior_of(tuple(parse(text, SCOPE) for text in texts), {parse("x_t", SCOPE)}, ["t"])

    def added(term, *others):
        members = np.array([texts.index(text) for text in (*others, term)])
        return cost_of(prior, members, len(members)) - cost_of(prior, members, len(others))

    fraction = ("x_t", "x^2*x_t")
    assert added("x^3", *fraction, "x") == pytest.approx(added("x^2", *fraction, "1"))
    assert added("x^3", *fraction, "x") < added("y^3", *fraction, "x")
    assert added("x^3", "x_t", "x") == pytest.approx(added("y^3", "x_t", "x"))


monomial = st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 2)).map(
    lambda powers: parse("x^{}*y^{}*x_t^{}".format(*powers), SCOPE)
)


@given(st.lists(monomial, min_size=2, max_size=5, unique=True), monomial)
def test_a_multiple_of_a_relation_is_the_same_relation(terms, factor):
    multiple = [ex.multiply(factor, term) for term in terms]
    assert algebra.reduced(multiple) == algebra.reduced(terms)
    assert algebra.common_factor(algebra.reduced(terms)) == ex.ONE
    assert algebra.includes([ex.TIME, *multiple], terms)
    assert not algebra.includes([ex.TIME, *multiple[1:]], terms)


@pytest.mark.parametrize(
    ("texts", "repeated"),
    [
        (["1", "x", "x^2", "(x+1)^2", "x^3"], ["(x+1)^2"]),
        (["sin(2*x)", "sin(x)*cos(x)", "sin(x)"], ["sin(x)*cos(x)"]),
        (["1", "x/(2+x)", "1/(2+x)", "1/(3+x)"], ["1/(2+x)"]),
        (["log(x)", "log(y)", "log(x*y)", "log(x+y)"], ["log(x*y)"]),
        (["x*y_t", "y*x_t", "(x*y)_t", "2*x*y_t"], ["(x*y)_t", "2*x*y_t"]),
        (["x", "abs(x)", "exp(x)", "x^2", "x^3", "x^4", "1"], []),
    ],
)
def test_identities(texts, repeated):
    found = algebra.identities(tuple(parse(text, SCOPE) for text in texts))
    assert np.compress(found, texts).tolist() == repeated
