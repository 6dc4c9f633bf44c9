"""Distributions from quantiles, against SciPy's and against numerical integration."""

import numpy as np
import pytest
from scipy import integrate, stats

import leafrefit
from leafrefit.inference.distribution import Distribution
from leafrefit.objectives import MAE, Quantile
from tests.helpers.samples import generate_counts, generate_regression_data

LEVELS = np.arange(1, 20) / 20
EDGE_CASE_QUANTILES = [[1, 2, 6], [0, 0, 3], [2, 2, 2], [0.1, 4, 4], [-3, -1, 0.5]]


@pytest.mark.parametrize(
    "known", [stats.norm(3, 2), stats.expon(0, 5), stats.laplace(), stats.gamma(4)]
)
def test_known_distributions(known):
    fitted = Distribution(LEVELS, [known.ppf(LEVELS)], known.support()[0])
    q, spread = np.array([[0.01], [0.12], [0.5], [0.93], [0.99]]), known.std()
    np.testing.assert_allclose(fitted.ppf(q), known.ppf(q), atol=0.17 * spread)
    np.testing.assert_allclose(fitted.sf(known.ppf(q[1:])), 1 - q[1:], atol=0.006)
    assert fitted.mean() == pytest.approx(known.mean(), abs=0.02 * spread)
    np.testing.assert_allclose(np.ravel(fitted.interval(0.8)), known.interval(0.8))


@pytest.mark.parametrize("lower", [-np.inf, 0])
@pytest.mark.parametrize("y", [-4, 0, 0.05, 2, 3.3, 11])
def test_score_and_mean_by_integration(lower, y):
    fitted = Distribution([0.1, 0.6, 0.8], EDGE_CASE_QUANTILES, lower)
    x = np.arange(-70, 130, 1e-3)[:, None] + 5e-4
    np.testing.assert_allclose(
        fitted.crps(y), ((fitted.cdf(x) - (x >= y)) ** 2).sum(axis=0) / 1000, atol=1e-4
    )
    mean, _ = integrate.quad_vec(fitted.ppf, 0, 1, points=[0.1, 0.6, 0.8], epsabs=1e-6)
    np.testing.assert_allclose(fitted.mean(), mean, atol=1e-5)


def test_ties_are_point_masses_and_samples_follow():
    fitted = Distribution([0.1, 0.6, 0.8], EDGE_CASE_QUANTILES, 0)
    assert fitted.cdf(0)[1] == pytest.approx(0.6)
    assert (fitted.cdf(-1e-9) == 0).all()
    assert (fitted.cdf(2)[2], fitted.ppf(1)[2], fitted.ppf(0)[2]) == (1, 2, 2)
    samples = fitted.rvs(20_000, random_state=0)
    assert samples.shape == (20_000, 5)
    np.testing.assert_allclose((samples <= 2).mean(axis=0), fitted.cdf(2), atol=0.015)
    np.testing.assert_array_equal(fitted.rvs(random_state=0), samples[0])


def test_any_model_of_several_levels(engine):
    (X, y), (X_test, y_test), loss = (
        generate_regression_data(3000),
        generate_regression_data(3000, 1),
        Quantile(LEVELS[1::2]),
    )
    model = engine.reload_model(engine.train(X, y, loss, 80))
    fitted = leafrefit.distribution(model, X_test)
    np.testing.assert_allclose(
        fitted.ppf(np.c_[list(loss.levels)]).T, leafrefit.predict(model, X_test), atol=1e-6
    )
    assert stats.kstest(fitted.cdf(y_test), "uniform").statistic < 0.05
    with pytest.raises(ValueError, match="several quantile levels"):
        leafrefit.distribution(engine.train(X, y, MAE(), 2), X)


def test_estimator_of_counts_has_no_mass_below_zero():
    X, y, _ = generate_counts(1000)
    model = leafrefit.LeafRefitRegressor(Quantile([0.1, 0.5, 0.9]), n_estimators=40).fit(X, y)
    assert leafrefit.distribution(model, X).ppf(1e-9).min() == 0


@pytest.mark.parametrize("link", ["identity", "log"])
@pytest.mark.slow
def test_estimator_keeps_mass_at_zero(link):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(3000, 2))
        rate = 0.4 * np.exp(X[:, 0] / 2)
        loss = Quantile(LEVELS[::2], link=link)
        model = leafrefit.LeafRefitRegressor(loss, n_estimators=100, random_state=0)
        zero = leafrefit.distribution(model.fit(X, rng.poisson(rate)), X).cdf(0)
        # The mass reaches only to the highest level that lies within it.
        expected = np.append(0, loss.levels)[np.searchsorted(loss.levels, np.exp(-rate))]
        assert zero.mean() == pytest.approx(expected.mean(), abs=0.1)


def test_invalid_arguments_raise():
    fitted = Distribution([0.1, 0.6, 0.8], EDGE_CASE_QUANTILES)
    for call, cause in [
        (lambda: fitted.ppf(97), "from 0 to 1"),
        (lambda: fitted.crps([1, 2]), "y has 2 rows; expected 5"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
