"""A TransformedTargetRegressor gives what its regressor gives on targets transformed by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler

import leafrefit
from leafrefit.objectives import MAE, Quantile

rng = np.random.default_rng(0)
X = rng.random((1200, 3))
Y = np.exp(2 * X[:, 0] + rng.normal(0, 0.5, 1200))
LEVELS = Quantile([0.1, 0.5, 0.9])


def create_regressor(engine, loss):
    module = getattr(leafrefit, engine.name)
    params = {"objective": loss, "n_estimators": 10, "max_depth": 2, "learning_rate": 0.3}
    if engine.name == "xgboost":
        return module.XGBRegressor(**params)
    return module.LGBMRegressor(verbose=-1, **params)


def fit_transformed(regressor, func=np.log, inverse_func=np.exp):
    model = TransformedTargetRegressor(regressor, func=func, inverse_func=inverse_func)
    return model.fit(X[:600], Y[:600])


@pytest.mark.parametrize("update", [leafrefit.refit, leafrefit.calibrate])
def test_update_matches_regressor_on_transformed_targets(engine, update):
    model = fit_transformed(create_regressor(engine, LEVELS))
    old_predictions = model.predict(X)
    updated = update(model, X[600:], 2 * Y[600:])
    expected = update(model.regressor_, X[600:], np.log(2 * Y[600:]))
    assert_allclose(leafrefit.predict(updated, X), np.exp(expected.predict(X)), rtol=1e-6)
    assert_allclose(updated.predict(X), np.exp(expected.predict(X)), rtol=1e-6)
    updated.set_params(regressor__max_depth=5).fit(X, Y)
    assert model.regressor.max_depth == 2
    assert_array_equal(model.predict(X), old_predictions)


def test_nested_wrappers_calibrate_in_units_of_y(engine):
    regressor = make_pipeline(StandardScaler(), create_regressor(engine, MAE()))
    inner = TransformedTargetRegressor(regressor, transformer=PowerTransformer())
    outer = TransformedTargetRegressor(inner, func=np.log1p, inverse_func=np.expm1)
    pipeline = make_pipeline(StandardScaler(), outer)
    model = GridSearchCV(pipeline, {"standardscaler__with_mean": [True]}, cv=2)
    model.fit(X[:600], Y[:600])
    assert_allclose(leafrefit.predict(model, X), model.predict(X), rtol=1e-4)
    calibrated = leafrefit.calibrate(model, X[600:], Y[600:], LEVELS)
    is_below = Y[600:, None] < leafrefit.predict(calibrated, X[600:])
    assert_allclose(is_below.mean(axis=0), LEVELS.levels, atol=0.02)


def test_audit_uses_transformed_targets(engine):
    model = fit_transformed(create_regressor(engine, Quantile(0.7)))
    exact = leafrefit.refit(model, X[:600], Y[:600], decay=0)
    assert leafrefit.audit_leaves(exact, X[:600], Y[:600]).exact_fraction == 1


def test_distribution_is_in_units_of_y(engine):
    model = fit_transformed(create_regressor(engine, LEVELS))
    distribution = leafrefit.distribution(model, X)
    assert_allclose(distribution.ppf(0.9), np.exp(model.regressor_.predict(X)[:, 2]), rtol=1e-6)
    assert distribution.ppf(1e-9).min() >= 0


def test_estimator_inside_target_transform():
    regressor = leafrefit.LeafRefitRegressor(LEVELS, n_estimators=10, early_stopping_rounds=None)
    model = fit_transformed(regressor)
    calibrated = leafrefit.calibrate(model, X[600:], 3 * Y[600:])
    median = leafrefit.distribution(calibrated, X[600:]).median()
    assert np.mean(3 * Y[600:] < median) == pytest.approx(0.5, abs=0.02)


def test_levels_require_increasing_transform(engine):
    model = fit_transformed(create_regressor(engine, LEVELS), np.reciprocal, np.reciprocal)
    for function in (leafrefit.refit, leafrefit.calibrate, leafrefit.audit_leaves):
        with pytest.raises(ValueError, match="increasing target transform"):
            function(model, X[600:], Y[600:])
    for function in (leafrefit.predict, leafrefit.distribution):
        with pytest.raises(ValueError, match="increasing target transform"):
            function(model, X)


def test_results_in_transformed_units_raise(engine):
    model = fit_transformed(create_regressor(engine, LEVELS))
    with pytest.raises(ValueError, match="regressor_"):
        leafrefit.split_outputs(model)
    option = "pred_contribs" if engine.name == "xgboost" else "pred_contrib"
    with pytest.raises(ValueError, match=option):
        leafrefit.predict(model, X, **{option: True})
    with pytest.raises(ValueError, match="y after the target transform"):
        leafrefit.refit(model, X, -Y)
    leaves = leafrefit.predict(model.regressor_, X, pred_leaf=True)
    assert_array_equal(leafrefit.predict(model, X, pred_leaf=True), leaves)
