"""Losses whose gradients overflow, tiny targets, exposures, and predictions of several columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import leafrefit
from leafrefit.objectives import MAE, MAPE, Loss, Newsvendor, Tweedie
from tests.helpers.engines import XGB, needs_xgboost
from tests.helpers.samples import generate_regression_data

X = np.random.default_rng(0).random((2000, 3))
NOISE = np.random.default_rng(1).random(2000)


class Linex(Loss):
    def __init__(self, sign):
        self.sign = sign

    def value(self, y, prediction):
        error = self.sign * (prediction - y)
        return np.exp(error) - error - 1

    def gradient(self, y, prediction):
        return self.sign * (np.exp(self.sign * (prediction - y)) - 1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("max_target", [20, 40, 300])
def test_exponential_loss_trains_and_updates(engine, sign, max_target):
    y, loss = max_target * (0.9 * X[:, 0] + 0.1 * NOISE), Linex(sign)
    model = engine.train(X, y, loss, 40, rate=0.3)
    constant = np.full(len(y), leafrefit.intercept(y, loss))
    assert loss.metric(y, engine.predict(model, X)) < 0.3 * loss.metric(y, constant)
    for update in (leafrefit.refit, leafrefit.calibrate):
        updated = update(model, X[:500], y[:500] + 5, loss)
        shift = np.mean(engine.predict(updated, X) - engine.predict(model, X))
        assert shift == pytest.approx(5, abs=1 + 0.02 * max_target)


@pytest.mark.parametrize("max_target", [40, 5000])
def test_exponential_loss_has_closed_form_leaves(engine, max_target):
    y = max_target * (0.9 * X[:, 0] + 0.1 * NOISE)
    model = leafrefit.refit(engine.train_native(X, y, 1, rate=1), X, y, Linex(1), decay=0)
    leaves, predictions = engine.predict_leaves(model, X)[:, 0], engine.predict(model, X)
    for leaf in np.unique(leaves):
        targets = y[leaves == leaf]
        expected = np.log(len(targets)) - logsumexp(-targets)
        assert_allclose(predictions[leaves == leaf], expected, atol=1e-6 * max_target)


@pytest.mark.parametrize("exponent", [0.2, 0.4, 0.6])
@pytest.mark.parametrize("exposure_range", [(1.1, 30), (2, 500), (10, 100)])
def test_log_exposure_is_accepted_where_rate_falls(engine, exponent, exposure_range):
    rng = np.random.default_rng(0)
    exposure = rng.uniform(*exposure_range, len(X))
    y, margin = rng.poisson(2 * exposure**exponent), np.log(exposure)
    model = engine.train(X, y, Tweedie(1), 20, margin=margin, rate=0.5)
    assert leafrefit.predict(model, X, base_margin=margin).mean() == pytest.approx(y.mean(), 0.02)


@pytest.mark.parametrize("exposure_range", [(0.05, 1), (0.1, 5), (1, 10), (10, 40)])
def test_exposure_without_logarithm_raises(engine, exposure_range):
    rng = np.random.default_rng(0)
    exposure = rng.uniform(*exposure_range, len(X))
    with pytest.raises(ValueError, match="logarithm of an exposure"):
        engine.train(X, rng.poisson(5 * exposure), Tweedie(1), 1, margin=exposure)


@needs_xgboost((3, 5))
def test_native_xgboost_learns_tiny_targets():
    y = X[:, 0] + 0.1 * NOISE
    models = [XGB.train_native(X, scale * y, 30, MAE(), base_score=0) for scale in (1, 1e-9)]
    errors = [
        np.abs(XGB.predict(m, X) / s - y).mean() for m, s in zip(models, (1, 1e-9), strict=True)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


@pytest.mark.parametrize("row_count", [3, 5])
@pytest.mark.parametrize("loss", [MAPE(), Tweedie(), Newsvendor()], ids=repr)
def test_loss_applies_to_each_prediction_column(loss, row_count):
    y, predictions = 1 + NOISE[:row_count], 1 + X[:row_count]
    costs = {"under": y, "over": 3 - y} if isinstance(loss, Newsvendor) else {}
    for method in (loss.value, loss.gradient):
        expected = np.column_stack([method(y, column, **costs) for column in predictions.T])
        assert_allclose(method(y, predictions, **costs), expected)


@pytest.mark.parametrize("longest", [5, 365])
def test_exposure_without_its_logarithm_raises(engine, longest):
    X, y = generate_regression_data(1500)
    positive_y = np.exp(y / 4)
    rng = np.random.default_rng(0)
    exposure = rng.uniform(longest / 50, longest, 1500)
    claims = rng.poisson(exposure * positive_y)
    with pytest.raises(ValueError, match="logarithm of an exposure"):
        engine.train(X, claims, Tweedie(1), 1, margin=exposure)
    model = engine.train(X, claims, Tweedie(1), 1, margin=np.log(exposure * 100))
    assert engine.count_rounds(model) == 1
