"""The solvers, against NumPy, SciPy and exact arithmetic."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import leafrefit
from leafrefit.core.solvers import LeafSolver
from leafrefit.core.target_data import TargetData
from leafrefit.objectives import MAE, MAPE, Huber, Loss, Quantile
from tests.helpers.reference import find_minimiser
from tests.helpers.samples import Elastic, Expectile, Inventory

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "tied": lambda rng, n: rng.integers(-2, 3, n).astype(float),
    "zeros": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.2),
    "offset": lambda rng, n: 1e9 + rng.normal(size=n),
    "vast": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-30, 30, n),
    "neighbours": lambda rng, n: 1 + rng.integers(0, 4, n) * 2.0**-52,
}


def solve_leaves(loss, y, leaf, leaves, weight=None, threads=1):
    solver = LeafSolver(
        loss.get_loss_specs(), TargetData.from_arrays(len(y), y, weight), 1, threads
    )
    return solver.solve_leaves(0, np.zeros(len(y)), leaf.astype(np.uint32), leaves)


def test_worked_examples():
    assert leafrefit.intercept([-5, -2, 1, 3, 100], MAE()) == 1
    assert leafrefit.intercept([0, 0, 0, 10, 10], Huber(1)) == pytest.approx(2 / 3)
    assert leafrefit.intercept([0, 10], Huber(1)) == 5
    assert leafrefit.intercept([0, 10], Quantile([0.5, 0.9])) == [5, 10]
    for scale in (1, 0.1, 1e6):
        weight = np.array([4, 3, 2, 1]) * scale
        assert leafrefit.intercept([2, 3, 4, 5], MAE(), sample_weight=weight) == 3


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", ["averaged_inverted_cdf", "inverted_cdf", "weibull", "linear"])
def test_quantiles_match_numpy(shape, method):
    rng = np.random.default_rng(0)
    for rows, leaves, level in [(1, 2, 0.5), (40, 9, 0.25), (3000, 5, 0.875), (3000, 700, 1 / 64)]:
        y, leaf = SHAPES[shape](rng, rows), rng.integers(0, leaves, rows)
        expected = [
            np.quantile(y[leaf == k], level, method=method) if k in leaf else np.nan
            for k in range(leaves)
        ]
        np.testing.assert_allclose(
            solve_leaves(Quantile(level, method=method), y, leaf, leaves), expected, rtol=1e-12
        )


@pytest.mark.parametrize("shape", ["normal", "tied", "zeros"])
@pytest.mark.parametrize(
    "loss",
    [MAE(), Quantile(0.9), MAPE(0.3), Huber(0.05), Huber(2.0), Inventory(), Expectile(), Elastic()],
    ids=repr,
)
def test_weighted_leaves_match_reference_and_weight_invariants(shape, loss):
    rng = np.random.default_rng(1)
    y, leaf, weight = SHAPES[shape](rng, 300), rng.integers(0, 20, 300), rng.integers(0, 4, 300)
    expected = [
        find_minimiser(loss, y[leaf == k], 0 * y[leaf == k], weight[leaf == k]) for k in range(20)
    ]
    for found in [
        solve_leaves(loss, y, leaf, 20, weight),
        solve_leaves(loss, y, leaf, 20, weight * 1e-7),
        solve_leaves(loss, y.repeat(weight), leaf.repeat(weight), 20),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("loss", [Huber(0.3), Inventory(), Expectile(), Elastic()], ids=repr)
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_loss_is_at_most_scipy_minimum(loss, scale):
    rng = np.random.default_rng(2)
    y, leaf, weight = scale * rng.standard_t(2, 400), rng.integers(0, 8, 400), rng.random(400)
    for k, value in enumerate(solve_leaves(loss, y, leaf, 8, weight)):

        def total(at, rows=leaf == k):
            return np.sum(weight[rows] * loss.value(y[rows], at))

        best = minimize_scalar(lambda at: total(at * scale), bracket=(-1, 1), tol=1e-12)
        assert total(value) <= best.fun * (1 + 1e-9)
        assert value / scale == pytest.approx(best.x, abs=1e-5)


@pytest.mark.parametrize("loss", [MAE(), Huber(), MAPE()], ids=repr)
def test_leaves_are_bit_identical_across_thread_counts(loss):
    rng = np.random.default_rng(3)
    y, leaf, weight = rng.normal(size=200_000), rng.integers(0, 50, 200_000), rng.random(200_000)
    one, three = (solve_leaves(loss, y, leaf, 50, weight, threads) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_gradient_calls_do_not_grow_with_leaves():
    calls = []

    class Counted(Expectile):
        def gradient(self, y, prediction):
            calls.append(len(y))
            return super().gradient(y, prediction)

    rng = np.random.default_rng(4)
    solve_leaves(Counted(), rng.normal(size=20_000), rng.integers(0, 2000, 20_000), 2000)
    assert len(calls) < 80


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (lambda y, prediction: np.full(len(y), np.nan), "not finite"),
        (lambda y, prediction: (prediction - y).sum(), "shape"),
        (lambda y, prediction: np.ones(len(y)), "no root"),
        (lambda y, prediction: y - prediction, "no root"),
    ],
)
def test_invalid_gradient_raises(gradient, message):
    broken = type("Broken", (Loss,), {"value": None, "gradient": staticmethod(gradient)})()
    with pytest.raises(ValueError, match=message):
        leafrefit.intercept([1.0, 2.0, 7.0], broken)


@pytest.mark.parametrize("base", [MAE, MAPE, Huber])
def test_subclass_that_changes_loss_gets_its_own_leaves(base):
    squared = type("Squared", (base,), {"value": Expectile.value, "gradient": Expectile.gradient})
    assert leafrefit.intercept([1, 2, 12], squared()) == pytest.approx(8.5)
    assert squared().metric([1.0], [3.0]) == 4


def test_interpolating_methods_reject_weights():
    with pytest.raises(ValueError, match="takes no weights"):
        leafrefit.intercept([1, 2], MAE(method="linear"), sample_weight=[1, 2])
