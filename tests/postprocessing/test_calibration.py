import numpy as np
import pytest

from leafrefit import calibrate, coverage, refit
from leafrefit.objectives import MAE, Huber, Quantile
from tests.helpers.engines import XGB
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data()


@pytest.mark.parametrize(("level", "rank"), [(0.9, 46), (0.1, 5), (0.5, 26), (0.98, 50)])
def test_shift_is_residual_at_conformal_rank(engine, level, rank):
    model, (X_held, y_held) = engine.train_native(X, y), generate_regression_data(50, 1)
    before = engine.serialize_model(model)
    shift = np.sort(y_held - engine.predict(model, X_held))[rank - 1]
    moved = engine.reload_model(calibrate(model, X_held, y_held, Quantile(level)))
    np.testing.assert_allclose(
        engine.predict(moved, X) - engine.predict(model, X), shift, atol=1e-5
    )
    assert engine.serialize_model(model) == before


def test_each_level_has_its_own_shift(engine):
    loss, (X_held, y_held) = Quantile([0.1, 0.9]), generate_regression_data(999, 1)
    model = calibrate(engine.train(X, y, loss, 60, depth=6), X_held, y_held, loss)
    seen = coverage(y_held, engine.predict(model, X_held))
    np.testing.assert_allclose(seen.below, [0.1, 0.9], atol=0.002)


def test_weights_margins_and_other_losses(engine):
    model, margin = engine.train_native(X, y), np.full(600, 3.0)
    half = np.arange(600) % 2
    weighted = calibrate(model, X, y, Quantile(0.8), sample_weight=half)
    dropped = calibrate(model, X[1::2], y[1::2], Quantile(0.8))
    np.testing.assert_array_equal(engine.predict(weighted, X), engine.predict(dropped, X))
    offset = calibrate(model, X, y, MAE(), base_margin=margin)
    assert np.median(y - engine.predict(offset, X, margin)) == pytest.approx(0, abs=0.01)
    huber = engine.predict(calibrate(model, X, y + 7, Huber(0.5)), X)
    assert Huber(0.5).gradient(y + 7, huber).mean() == pytest.approx(0, abs=1e-5)


def test_too_few_rows_raise(engine):
    with pytest.raises(ValueError, match=r"level 0\.99: 98 given, 99 needed"):
        calibrate(engine.train_native(X, y), X[:98], y[:98], Quantile(0.99))


def test_unrecorded_constraints_are_required_after_calibration():
    rows = generate_regression_data(2000)
    lost = XGB.reload_model(
        XGB.train_native(*rows, 40, rate=0.3, depth=5, **XGB.create_monotone_params(1, 0, 0, 0))
    )
    calibrated = calibrate(lost, X, y, MAE())
    with pytest.raises(ValueError, match="monotone_constraints"):
        refit(calibrated, X, y, MAE(), learning_rate=0.3)


def test_coverage_reports_ties():
    assert coverage([0, 0, 0, 5], [0, 0, 1, 1]) == (0.25, 0.75)
    assert coverage([0, 0, 0, 5], [0, 0, 1, 1], sample_weight=[1, 1, 2, 4]) == (0.25, 0.5)
    assert coverage([0.1], np.float32([0.1])) == (0, 1)
    np.testing.assert_array_equal(coverage([1, 2], [[0, 2], [0, 2]]), [[0, 0.5], [0, 1]])


def test_calibrated_model_ends_at_its_best_round(engine):
    validation_set = generate_regression_data(499, 1)
    model = engine.train_native(X, y, 60, rate=0.5, depth=6)
    model.best_iteration = 5
    if engine is XGB:
        model.set_attr(best_iteration="5")
    calibrated = calibrate(model, *validation_set, Quantile(0.9))
    assert engine.count_rounds(calibrated) == (6 if engine is XGB else 5)
    below = (
        validation_set[1]
        <= engine.predict(engine.reload_model(calibrated), validation_set[0]) + 1e-5
    )
    assert below.sum() == 450
