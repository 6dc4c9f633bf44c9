"""Point masses and changes of units, against observed frequencies and numerical integration."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import leafrefit
from leafrefit.inference.distribution import Distribution
from leafrefit.inference.support import PointMass, Support
from leafrefit.objectives import Quantile, Tweedie

LEVELS = np.arange(1, 20) / 20
QUANTILES = [[0.2, 2.2, 6], [0, 0.1, 3], [1.7, 2, 2.4], [-3, -1, 0.7]]
SUPPORTS = {
    "zeros": Support(0, point_masses=(PointMass(0, 0, 0.4),)),
    "cap": Support(upper=3, point_masses=(PointMass(3, 2.3, 3),)),
    "integers": Support(is_integer=True),
    "all": Support(0, 5, True, (PointMass(0, 0, 0.3), PointMass(2, 1.2, 2.8))),
}
THRESHOLDS = {"zeros": [0], "cap": [99.999, 100], "counts": [0, 1, 2], "interior": [89.999, 90]}


def make_data(kind, row_count=2000, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    amounts = rng.gamma(2, 50 * np.exp(X[:, 1] / 2))
    scores, uniform = rng.normal(90 + 10 * X[:, 0], 10), rng.random(row_count)
    return X, {
        "zeros": amounts * (uniform < special.expit(X[:, 0] - 1)),
        "rare": amounts * (uniform < 0.03),
        "cap": np.minimum(scores, 100),
        "counts": rng.poisson(np.exp(X[:, 0] / 2 - 0.2)).astype(float),
        "interior": np.where(uniform < 0.3, 90, scores),
    }[kind]


def fit_estimator(engine, X, y, levels=LEVELS, link="identity", **keywords):
    loss = Quantile(levels, link=link)
    params = {"n_estimators": 24, "learning_rate": 0.2, "random_state": 0}
    return leafrefit.LeafRefitRegressor(loss, engine.name, **params).fit(X, y, **keywords)


@cache
def get_fitted_estimator(engine, kind, link):
    """Return a cached estimator. Callers must not modify it."""
    return fit_estimator(engine, *make_data(kind), link=link)


def assert_frequencies(predicted, y, thresholds):
    for threshold in thresholds:
        assert predicted.sf(threshold).mean() == pytest.approx(np.mean(y > threshold), abs=0.03)


@pytest.mark.parametrize("name", SUPPORTS)
def test_all_methods_describe_same_distribution(name):
    predicted = Distribution([0.1, 0.6, 0.8], QUANTILES, support=SUPPORTS[name])
    samples = predicted.ppf((np.arange(200_000)[:, None] + 0.5) / 200_000)
    assert (np.diff(samples, axis=0) >= 0).all()
    np.testing.assert_allclose(predicted.mean(), samples.mean(axis=0), atol=2e-3)
    grid = np.arange(-40, 80, 2e-3)[:, None] + 1e-3
    grid_cdf = predicted.cdf(grid)
    for x in (-1, 0, 0.2, 1, 2, 2.5, 3, 5, 7):
        np.testing.assert_allclose(predicted.cdf(x), (samples <= x).mean(axis=0), atol=1e-5)
        expected_score = ((grid_cdf - (grid >= x)) ** 2).sum(axis=0) * 2e-3
        np.testing.assert_allclose(predicted.crps(x), expected_score, atol=3e-3)


@pytest.mark.parametrize("link", ["identity", "log"])
@pytest.mark.parametrize("kind", THRESHOLDS)
@pytest.mark.slow
def test_estimator_point_masses_match_test_frequencies(engine, kind, link):
    X_test, y_test = make_data(kind, 8000, 1)
    model = pickle.loads(pickle.dumps(get_fitted_estimator(engine, kind, link)))
    predicted = leafrefit.distribution(model, X_test)
    assert_frequencies(predicted, y_test, THRESHOLDS[kind])
    samples, tied_value = predicted.rvs(5, random_state=0), THRESHOLDS[kind][-1]
    assert np.mean(samples == tied_value) == pytest.approx(np.mean(y_test == tied_value), abs=0.03)
    assert (samples % 1 == 0).all() == (kind == "counts")
    assert predicted.upper == (100 if kind == "cap" else np.inf)


def test_point_mass_follows_sample_weight(engine):
    X, y = make_data("zeros")
    weight = np.where(y > 0, 3.0, 1.0)
    predicted = leafrefit.distribution(fit_estimator(engine, X, y, sample_weight=weight), X)
    expected = np.average(y > 0, weights=weight)
    assert np.average(predicted.sf(0), weights=weight) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("kind", THRESHOLDS)
def test_booster_point_masses_from_reference_rows(engine, kind):
    (X, y), (X_test, y_test) = make_data(kind), make_data(kind, 8000, 1)
    model = engine.train(X, y, Quantile(LEVELS), 30)
    predicted = leafrefit.distribution(model, X_test, reference=(X, y))
    assert_frequencies(predicted, y_test, THRESHOLDS[kind])


def test_booster_support_from_keywords(engine):
    X, y = make_data("counts")
    model = engine.train(X, y, Quantile(LEVELS), 30)
    predicted = leafrefit.distribution(model, X, lower=0, upper=3, integer=True)
    assert_frequencies(predicted, y, [0, 1, 2])
    assert set(predicted.rvs(5, random_state=0).ravel()) == {0, 1, 2, 3}
    with pytest.raises(ValueError, match=r"lower=4\.0 and upper=3\.0"):
        leafrefit.distribution(model, X, lower=4, upper=3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("update", [leafrefit.refit, leafrefit.calibrate])
def test_support_follows_refit_and_calibrate(engine, update):
    model = get_fitted_estimator(engine, "zeros", "identity")
    (X, y), (X_test, y_test) = make_data("zeros", 2000, 1), make_data("zeros", 8000, 2)
    for updated in (update(model, X, y), update(model, X, y / 1000), update(model, X, 0 * y)):
        assert_frequencies(leafrefit.distribution(updated, X_test), y_test, [0])

    X, y = make_data("cap", 2000, 1)
    updated = update(get_fitted_estimator(engine, "cap", "identity"), X, y + 20)
    assert_frequencies(leafrefit.distribution(updated, X), y + 20, [100, 119.999, 120])

    X, y = make_data("counts", 2000, 1)
    updated = update(get_fitted_estimator(engine, "counts", "identity"), X, y + 0.25)
    assert (leafrefit.distribution(updated, X).rvs(random_state=0) % 1 > 0).mean() > 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_point_mass_follows_change_of_units_from_few_rows(engine):
    model = get_fitted_estimator(engine, "zeros", "identity")
    (X, y), (X_test, y_test) = make_data("zeros", 250, 1), make_data("zeros", 8000, 2)
    updated = leafrefit.refit(model, X, y / 1000, decay=0)
    assert leafrefit.distribution(updated, X_test).sf(0).mean() > np.mean(y_test > 0) / 2


@pytest.mark.parametrize("link", ["identity", "log"])
def test_mean_requires_levels_above_zeros(engine, link):
    X, y = make_data("rare", 6000)
    with pytest.raises(ValueError, match=r"highest level of 0\.95.*Fit higher levels"):
        leafrefit.distribution(fit_estimator(engine, X, y, link=link), X).mean()
    model = fit_estimator(engine, X, y, [0.5, 0.95, 0.97, 0.98, 0.99, 0.995], link)
    assert leafrefit.distribution(model, X).mean().mean() == pytest.approx(y.mean(), rel=0.3)


def test_booster_mean_requires_levels_above_zeros(engine):
    X, y = make_data("rare")
    model = engine.train(X, y, Quantile([0.1, 0.5, 0.9]), 10)
    with pytest.raises(ValueError, match="Fit higher levels"):
        leafrefit.distribution(model, X).mean()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rounded_interval_of_poisson_model_covers_small_counts(engine):
    model = engine.train(*make_data("counts"), Tweedie(1), 30)
    held_out, (X, y) = make_data("counts", 1000, 1), make_data("counts", 4000, 2)
    ends = [leafrefit.calibrate(model, *held_out, Quantile(level)) for level in (0.1, 0.9)]
    low, high = (leafrefit.predict(end, X).round() for end in ends)
    assert np.mean((low <= y) & (y <= high)) >= 0.77


@pytest.mark.parametrize("container", [np.array, pd.Series, list])
def test_scale_and_shift_match_scipy(container):
    scale, shift = np.array([2, 0.1]), np.array([-5, 300])
    unit = Distribution(LEVELS, [stats.laplace.ppf(LEVELS)] * 2)
    expected, q = stats.laplace(shift, scale), np.array([[0.01], [0.25], [0.99]])
    for predicted in (
        unit * container(scale) + container(shift),
        container(shift) + container(scale) * unit,
        np.float64(2) * (unit + container(shift / scale)) * container(scale / 2),
    ):
        np.testing.assert_allclose(predicted.ppf(q), expected.ppf(q))
        np.testing.assert_allclose(predicted.cdf(expected.ppf(q)), np.tile(q, 2))
        np.testing.assert_allclose(predicted.quantiles.T, expected.ppf(LEVELS[:, None]))
        np.testing.assert_allclose(predicted.mean(), shift)
        np.testing.assert_allclose(predicted.crps(shift + scale), unit.crps(1) * scale)
        np.testing.assert_allclose(predicted.take_rows([1]).median(), [300])
    np.testing.assert_allclose(unit.median(), 0, atol=1e-12)


def test_scale_and_shift_keep_point_masses():
    scale, shift = np.random.default_rng(0).lognormal(0, 3, (2, 400))
    unit = Distribution([0.1, 0.6, 0.8], QUANTILES * 100, support=SUPPORTS["all"])
    for value in range(6):
        np.testing.assert_allclose((unit * scale + shift).sf(value * scale + shift), unit.sf(value))


@pytest.mark.parametrize("scale", [0, [1, 2, -1, 1], [1, 2], np.nan, np.ones((4, 4))])
def test_invalid_scale_raises(scale):
    with pytest.raises(ValueError, match="scale"):
        Distribution([0.1, 0.6, 0.8], QUANTILES) * scale
