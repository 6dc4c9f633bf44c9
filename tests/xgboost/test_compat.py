"""The entry points that every supported XGBoost version runs. CI repeats them on old versions."""

import numpy as np
import pytest
import xgboost
from scipy.sparse import csr_matrix

import leafrefit
from leafrefit.objectives import MAE, Huber, Quantile, Tweedie
from tests.helpers.engines import XGB, XGBOOST_VERSION, needs_xgboost
from tests.helpers.reference import compute_reference_predictions
from tests.helpers.samples import generate_regression_data, generate_table

X, y = generate_regression_data()
WEIGHT = np.random.default_rng(0).integers(1, 4, len(y)).astype(float)
LOSSES = [MAE(), Quantile(0.8), Huber(1.0)]
needs_string_categories = pytest.mark.skipif(
    XGBOOST_VERSION < (2, 1) or XGBOOST_VERSION == (3, 1),
    reason="this XGBoost cannot build a DMatrix from string categories",
)


def assert_exact_leaves(model, loss, weight=None):
    expected = compute_reference_predictions(XGB.predict_leaves(model, X), y, loss, 0.1, weight)
    np.testing.assert_allclose(XGB.predict(XGB.reload_model(model), X), expected, atol=2e-5)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("tree_method", ["hist", "exact", "auto"])
def test_refit_of_custom_objective_matches_reference(loss, tree_method):
    model = XGB.train_native(X, y, 8, loss, WEIGHT, tree_method=tree_method)
    refitted = leafrefit.refit(model, X, y, loss, sample_weight=WEIGHT, decay=0)
    assert_exact_leaves(refitted, loss, WEIGHT)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("params", [{}, {"subsample": 0.7}, {"tree_method": "auto"}], ids=str)
def test_train_matches_reference(loss, params):
    assert_exact_leaves(XGB.train(X, y, loss, 20, WEIGHT, **params), loss, WEIGHT)


@pytest.mark.parametrize("matrix_type", [xgboost.DMatrix, xgboost.QuantileDMatrix])
def test_train_with_grow_fraction_matches_reference(matrix_type):
    params = XGB.create_params(objective=MAE())
    model = leafrefit.xgboost.train(params, matrix_type(X, y), 8, grow_fraction=0.5)
    assert_exact_leaves(model, MAE())


def test_continued_training_matches_reference():
    first = XGB.train(X, y, Quantile(0.8), 4)
    continued = XGB.train(X, y, Quantile(0.8), 4, options={"xgb_model": XGB.reload_model(first)})
    assert XGB.count_rounds(continued) == 8
    assert_exact_leaves(continued, Quantile(0.8))


def test_early_stopping_logs_metric_of_returned_model():
    (X_valid, y_valid), history = generate_regression_data(seed=1), {}
    options = {"evals": [(XGB.create_dataset(X_valid, y_valid), "valid")], "evals_result": history}
    options |= {"early_stopping_rounds": 3, "verbose_eval": False}
    model = XGB.train(X, y, MAE(), 200, options=options, rate=0.5, eval_metric="mae")
    errors = np.abs(XGB.predict(model[: model.best_iteration + 1], X_valid) - y_valid)
    assert XGB.count_rounds(model) < 200
    assert min(history["valid"]["mae"]) == pytest.approx(errors.mean(), rel=1e-5)


def test_each_target_keeps_its_intercept():
    targets = np.column_stack([y + 100, -y])
    trained = XGB.train(X, targets, MAE(), 5)
    refitted = leafrefit.refit(XGB.train_native(X, targets, 5), X, targets, MAE(), decay=0)
    for model in (trained, refitted):
        for output, target in enumerate(targets.T):
            expected = compute_reference_predictions(
                XGB.predict_leaves(model, X)[:, output::2], target, MAE(), 0.1
            )
            np.testing.assert_allclose(XGB.predict(model, X)[:, output], expected, atol=2e-4)


def test_base_margin_of_several_targets_replaces_intercepts():
    targets = np.column_stack([y + 100, -y])
    margin = np.column_stack([X[:, 2] + 90, X[:, 3]]).astype(np.float32).astype(float)
    model = XGB.train(X, targets, MAE(), 5, margin=margin)
    for output, target in enumerate(targets.T):
        leaves = XGB.predict_leaves(model, X)[:, output::2]
        expected = compute_reference_predictions(
            leaves, target, MAE(), 0.1, margin=margin[:, output]
        )
        np.testing.assert_allclose(XGB.predict(model, X, margin)[:, output], expected, atol=2e-4)


def test_predict_returns_sorted_quantiles_with_nominal_coverage():
    levels = [0.1, 0.5, 0.9]
    predictions = leafrefit.predict(XGB.reload_model(XGB.train(X, y, Quantile(levels), 60)), X)
    assert (np.diff(predictions, axis=1) >= 0).all()
    np.testing.assert_allclose((y[:, None] <= predictions).mean(axis=0), levels, atol=0.04)


@pytest.mark.parametrize("convert", [np.asarray, csr_matrix, xgboost.DMatrix])
def test_predict_matches_engine(convert):
    model = XGB.train(X, y, MAE(), 5)
    np.testing.assert_array_equal(leafrefit.predict(model, convert(X)), XGB.predict(model, X))


@pytest.mark.parametrize("levels", [0.9, [0.1, 0.9]], ids=str)
def test_calibrate_reaches_nominal_coverage(levels):
    X_valid, y_valid = generate_regression_data(2000, seed=1)
    model = leafrefit.calibrate(XGB.train_native(X, y), X_valid, y_valid, Quantile(levels))
    predictions = XGB.predict(model, X_valid).reshape(len(y_valid), -1)
    np.testing.assert_allclose((y_valid[:, None] <= predictions).mean(axis=0), levels, atol=0.01)


def test_reloaded_model_records_its_quantile_loss():
    model = XGB.reload_model(XGB.train(X, y, Quantile(0.8), 5))
    assert_exact_leaves(leafrefit.refit(model, X, y, decay=0), Quantile(0.8))


def test_refit_under_log_link_matches_each_leaf_total():
    counts = 1.0 + np.random.default_rng(0).poisson(np.exp(2 + y / 4))
    model = XGB.train_native(X, counts, 1, depth=2, rate=1.0, objective="count:poisson")
    refitted = leafrefit.refit(model, X, counts, Tweedie(1), decay=0)
    leaves = XGB.predict_leaves(model, X)[:, 0]
    totals = np.bincount(leaves, refitted.predict(XGB.create_dataset(X)))
    np.testing.assert_allclose(totals, np.bincount(leaves, counts), rtol=1e-5)


def test_refit_of_regressor_matches_reference():
    params = {"n_estimators": 5, "learning_rate": 0.1, "max_depth": 3, "n_jobs": 1}
    wrapper = xgboost.XGBRegressor(objective=Quantile(0.8), **params).fit(X, y)
    refitted = leafrefit.refit(wrapper, X, y, Quantile(0.8), decay=0)
    expected = compute_reference_predictions(wrapper.apply(X), y, Quantile(0.8), 0.1)
    np.testing.assert_allclose(refitted.predict(X), expected, atol=2e-5)


def test_leafrefit_regressor_matches_reference():
    params = {"n_estimators": 5, "learning_rate": 0.1, "max_depth": 3, "min_child_weight": 1}
    wrapper = leafrefit.xgboost.XGBRegressor(objective=Quantile(0.8), **params).fit(X, y)
    assert_exact_leaves(wrapper.get_booster(), Quantile(0.8))


@needs_string_categories
def test_categorical_frame_matches_reference():
    frame, target = generate_table()
    model = XGB.train(frame, target, MAE(), 5)
    refitted = leafrefit.refit(XGB.train_native(frame, target, 5), frame, target, MAE(), decay=0)
    for each in (model, refitted):
        expected = compute_reference_predictions(
            XGB.predict_leaves(each, frame), target, MAE(), 0.1
        )
        np.testing.assert_allclose(leafrefit.predict(each, frame), expected, atol=2e-5)


@needs_string_categories
def test_estimator_matches_categories_by_name():
    frame, target = generate_table()
    estimator = leafrefit.LeafRefitRegressor(MAE(), engine="xgboost", n_estimators=10)
    estimator.fit(frame, target)
    region = frame["region"].cat
    reordered = frame.assign(region=region.reorder_categories(region.categories[::-1]))
    expected = leafrefit.predict(estimator.booster_, frame)
    np.testing.assert_array_equal(leafrefit.predict(estimator.booster_, reordered), expected)


@needs_xgboost(below=(2, 0))
def test_quantile_matrix_in_evals_raises_without_access_to_cuts():
    dtrain = xgboost.QuantileDMatrix(X, y)
    evals = [(xgboost.QuantileDMatrix(X, y, ref=dtrain), "valid")]
    with pytest.raises(ValueError, match=r"requires XGBoost 2\.0 or later.*got 1\.7"):
        leafrefit.xgboost.train(XGB.create_params(objective=MAE()), dtrain, 1, evals)
