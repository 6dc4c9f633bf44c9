"""Calibration and refit where series differ in size, and new rows cover only a part."""

import numpy as np
import pandas as pd
import pytest

from leafrefit import calibrate, coverage, refit
from leafrefit.objectives import MAE, Newsvendor, Quantile
from tests.helpers.samples import generate_regression_data, generate_store_sales

X, y = generate_store_sales()


def train_model(engine, loss, **params):
    return engine.train(X, y, loss, 120, depth=5, min_rows=20, **params)


@pytest.mark.parametrize("loss", [Quantile(0.9), Quantile([0.1, 0.9])], ids=repr)
def test_calibration_covers_every_size(engine, loss):
    model = engine.reload_model(
        calibrate(train_model(engine, loss), *generate_store_sales(2000, 1, growth=1.1), loss)
    )
    X_test, y_test = generate_store_sales(20_000, 2, growth=1.1)
    by_size = coverage(y_test, engine.predict(model, X_test), by=X_test[:, 0] // 2.5)
    assert len(by_size) == 4
    for seen in by_size.values():
        np.testing.assert_allclose(seen.below, loss.alpha, atol=0.07)


def test_calibration_to_cost_preserves_small_series(engine):
    model, (X_held, y_held) = (
        train_model(engine, Quantile(0.75)),
        generate_store_sales(2000, 1, growth=1.1),
    )
    moved = calibrate(model, X_held, y_held, Newsvendor(), loss_data={"under": 3, "over": 1})
    np.testing.assert_allclose(engine.predict(moved, X) / engine.predict(model, X), 1.1, atol=0.06)


def test_scaling_keeps_monotone_constraints(engine):
    model = train_model(engine, MAE(), **engine.create_monotone_params(0, 1, 0))
    moved = calibrate(model, *generate_store_sales(500, 1, growth=0.5), MAE())
    grid = np.column_stack([np.full(99, 7), np.linspace(0, 1, 99), np.full(99, 0.5)])
    assert np.diff(engine.predict(moved, grid)).min() >= 0
    assert engine.predict(moved, X).mean() == pytest.approx(y.mean() / 2, rel=0.05)


def test_seasonal_drift_increases_loss_within_bound(engine):
    rng, hour = np.random.default_rng(0), np.arange(24 * 7 * 36)
    weather = np.convolve(rng.normal(size=len(hour)), np.ones(60) / 20, "same")
    rows = np.column_stack([hour % 24, hour // 24 % 7, rng.random(len(hour))])
    target = 10 + np.sin(hour * np.pi / 12) * (2 + weather) + weather + hour / 3000
    model, week = engine.train_native(rows[:4032], target[:4032], 100, depth=5), hour // 168

    def loss(update):
        return sum(
            MAE().metric(
                target[week == now + 1],
                engine.predict(
                    update(model, rows[week == now], target[week == now], MAE()),
                    rows[:168],
                ),
            )
            for now in range(24, 35)
        )

    assert loss(refit) < 1.05 * loss(calibrate)


def test_persistent_shape_change_is_fitted_from_few_rows(engine):
    def changed(rows, seed):
        X, y = generate_regression_data(rows, seed)
        return X, y + 2 * np.abs(X[:, 1])

    model, (X_test, y_test) = (
        engine.train_native(*generate_regression_data(4000), 100),
        changed(2000, 2),
    )
    refitted, calibrated = (
        MAE().metric(y_test, engine.predict(update(model, *changed(400, 1), MAE()), X_test))
        for update in (refit, calibrate)
    )
    assert refitted < 0.7 * calibrated


def test_refit_on_half_of_range_preserves_other_half(engine):
    (X_new, y_new), (X_test, y_test) = (
        generate_regression_data(6000, 1),
        generate_regression_data(2000, 2),
    )
    model, seen = engine.train_native(*generate_regression_data(2000), 60), X_new[:, 0] > 0
    updated = refit(model, X_new[seen], y_new[seen], MAE())
    assert MAE().metric(y_test, engine.predict(updated, X_test)) < 0.7


def test_coverage_by_group():
    target, prediction = [1, 2, 3, 4, 5], [2, 2, 0, 9, 9]
    by_text = coverage(target, prediction, by=list("bbaac"), sample_weight=[1, 1, 1, 3, 0])
    assert list(by_text.items()) == [("a", (0.75, 0.75)), ("b", (0.5, 1.0))]
    intervals = pd.Categorical(["low", "low", "high", "high", "low"], ["low", "unused", "high"])
    assert list(coverage(target, prediction, by=pd.Series(intervals))) == ["low", "high"]
    for bad in (["a", None, "a", "b", "b"], [1, np.nan, 1, 2, 2], [1, 2]):
        with pytest.raises(ValueError, match="by "):
            coverage(target, prediction, by=bad)
