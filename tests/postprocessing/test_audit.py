"""`audit_leaves` against a brute-force replay that uses only the engines' own outputs."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leafrefit
from leafrefit import audit_leaves, refit
from leafrefit.objectives import MAE, Huber, Quantile, Tweedie
from tests.helpers.engines import LGB, XGB, needs_xgboost
from tests.helpers.reference import find_minimiser
from tests.helpers.samples import Elastic, generate_counts, generate_regression_data, generate_table


def read_leaf_value(engine, model, tree_index, leaf_index):
    if engine is LGB:
        return model.get_leaf_output(tree_index, leaf_index)
    trees = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    return trees[tree_index]["split_conditions"][leaf_index]


def predict_before_tree(engine, model, X, tree_index):
    if engine is LGB:
        return model.predict(X, num_iteration=tree_index)
    return model.predict(XGB.create_dataset(X), iteration_range=(0, tree_index)).astype(float)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loss", [MAE(), Quantile(0.8), Huber(0.4), Elastic()], ids=repr)
def test_columns_match_brute_force(engine, loss, is_weighted):
    X, y = generate_table(300)
    weight = np.random.default_rng(0).integers(1, 4, 300) * 1.0 if is_weighted else np.ones(300)
    model = engine.train_native(X, y, 4, rate=0.3)
    audit = audit_leaves(model, X, y, loss, sample_weight=weight if is_weighted else None)
    leaf_indices = engine.predict_leaves(model, X)
    frame = pd.DataFrame(audit.columns)
    assert len(frame) == len(pl.DataFrame(audit.columns))
    assert len(frame) == sum(len(np.unique(column)) for column in leaf_indices.T)
    for leaf in frame.itertuples():
        is_member = leaf_indices[:, leaf.tree_index] == leaf.leaf_index
        stored_value = read_leaf_value(engine, model, leaf.tree_index, leaf.leaf_index)
        assert leaf.row_count == is_member.sum()
        assert leaf.stored_value == pytest.approx(stored_value, rel=1e-6)
        if leaf.tree_index:
            prediction = predict_before_tree(engine, model, X, leaf.tree_index)
            expected = find_minimiser(loss, y[is_member], prediction[is_member], weight[is_member])
            assert leaf.exact_value == pytest.approx(0.3 * expected, abs=1e-5)
    assert audit.exact_fraction < 0.3


@pytest.mark.parametrize("has_base_margin", [False, True])
@pytest.mark.parametrize(
    "loss", [MAE(), Quantile([0.1, 0.9]), Huber(), Elastic(), Tweedie(1), MAE(link="log")], ids=repr
)
def test_trained_and_refitted_models_are_exact(engine, loss, has_base_margin):
    X, y, _ = generate_counts(500, level=2)
    margin = np.random.default_rng(0).normal(0, 0.1, 500) if has_base_margin else None
    if has_base_margin and len(loss.get_loss_specs()) > 1:
        margin = np.column_stack([margin, margin])
    model = engine.train(X, y, loss, 8, margin=margin)
    for candidate in (model, refit(model, X, y, loss, base_margin=margin, decay=0)):
        audit = audit_leaves(candidate, X, y, loss, base_margin=margin)
        assert audit.exact_fraction == 1
        assert audit.max_abs_error < 1e-4


@pytest.mark.parametrize("loss", [MAE, lambda **_: Huber(0.01)], ids=["mae", "huber"])
def test_any_value_in_interval_of_minimisers_is_exact(loss):
    X = np.repeat([[0.0], [1.0]], 2, axis=0)
    y = np.array([0.0, 4.0, 10.0, 14.0])
    model = LGB.train_native(X, y, 1, rate=1.0, boost_from_average=False)
    model.set_leaf_output(0, 0, 0.5).set_leaf_output(0, 1, 15.0)
    audit = audit_leaves(model, X, y, loss(), learning_rate=1.0)
    assert audit.is_exact.tolist() == [True, False]
    assert audit.exact_fraction == 0.5


def test_empty_leaves_have_no_exact_value(engine):
    X, y = generate_regression_data()
    audit = audit_leaves(engine.train_native(X, y, depth=5), X[:10], y[:10], MAE())
    is_empty = audit.columns["row_count"] == 0
    assert is_empty.any()
    np.testing.assert_array_equal(np.isnan(audit.columns["exact_value"]), is_empty)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_default_leaves_equal_exact_value_times_documented_factor(engine, level):
    X, y = generate_regression_data(1500)
    params = {"objective": Quantile(level), "verbosity": 0 if engine is XGB else -1}
    trained = getattr(leafrefit, engine.name).train(params, engine.create_dataset(X, y), 10)
    for model in (trained, refit(engine.train_native(X, y, 10, depth=6), X, y, Quantile(level))):
        leaves = pd.DataFrame(audit_leaves(model, X, y).columns).query("tree_index > 0")
        side_count = leaves.row_count * np.where(leaves.exact_value > 0, level, 1 - level)
        factor = np.minimum(leaves.row_count / 15, 1) * np.minimum(side_count / 5, 1) ** 0.7
        assert (factor < 1).any() or (engine, level) == (LGB, 0.5)  # Its leaves have 20 rows.
        np.testing.assert_allclose(leaves.shrinkage_factor, factor)
        np.testing.assert_allclose(leaves.stored_value, factor * leaves.exact_value, atol=1e-6)


@pytest.mark.parametrize(
    ("engine", "objective", "is_exact"),
    [
        pytest.param(XGB, "reg:absoluteerror", True, marks=needs_xgboost(below=(3, 4))),
        pytest.param(XGB, "reg:absoluteerror", False, marks=needs_xgboost((3, 4))),
        (LGB, "l1", True),
    ],
)
def test_native_absolute_error(engine, objective, is_exact):
    X, y = generate_regression_data(2000)
    audit = audit_leaves(engine.train_native(X, y, 50, depth=5, objective=objective), X, y)
    assert audit.exact_fraction == 1 if is_exact else audit.exact_fraction < 0.3


def test_estimator_indices_refer_to_its_booster():
    X, y = generate_regression_data()
    model = leafrefit.LeafRefitRegressor(Quantile([0.2, 0.8]), n_estimators=8).fit(X, y)
    leaf_indices = model.booster_.predict(X, pred_leaf=True)
    for leaf in pd.DataFrame(audit_leaves(model, X, y).columns).itertuples():
        assert leaf.row_count == np.sum(leaf_indices[:, leaf.tree_index] == leaf.leaf_index)


@pytest.mark.parametrize("loss", [Quantile([0.1, 0.9]), Tweedie()], ids=repr)
def test_loss_of_another_shape_raises(engine, loss):
    X, y, _ = generate_counts(200)
    with pytest.raises(ValueError, match="loss must have the model's link"):
        audit_leaves(engine.train_native(X, y), X, y, loss)
