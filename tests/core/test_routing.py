"""Routing equals the engines' own `pred_leaf`."""

import numpy as np
import pytest
from scipy import sparse

from leafrefit.core.routing import create_router
from leafrefit.interfaces.engine import read_model
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import generate_regression_data, generate_table

# Below and above the size from which rows are binned.
SIZES = pytest.mark.parametrize("rows", [500, 9000])


def assert_routing_matches_engine(engine, model, X):
    stored, expected = read_model(model), engine.predict_leaves(model, X)
    trees, matrix = stored.ensemble.trees, stored.prepare_features(X)
    for known in ({"splits": trees.splits}, {"round_count": 100}):
        router = create_router(matrix, stored.absent_value, 1, **known)
        for tree, column in enumerate(expected.T):
            leaf = router.route_rows(*trees.get_tree(tree))
            if engine is XGB:
                tree_indices, node_ids = stored.get_engine_indices()
                leaf = node_ids[tree_indices == tree][leaf]
            np.testing.assert_array_equal(leaf, column)


def generate_threshold_rows(model, X, seed):
    """Rows whose values sit on, and one step either side of, the model's thresholds."""
    rng, X = np.random.default_rng(seed), X.copy()
    splits = read_model(model).ensemble.trees.splits
    for feature in np.unique(splits["feature"]):
        cuts = splits["threshold"][splits["feature"] == feature]
        cuts = cuts[np.abs(cuts) < 1e30]
        near = [
            np.nextafter(c, c.dtype.type(side))
            for c in (cuts, cuts.astype("f4"))
            for side in (-np.inf, np.inf)
        ]
        tiny = float(np.float32(1e-35))
        X[:, feature] = rng.choice(
            np.concatenate([cuts, *near, [0, -0.0, np.nan, tiny, -tiny]]), len(X)
        )
    return X


@SIZES
@pytest.mark.parametrize("depth", [3, 10])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_dense_values_on_thresholds(engine, rows, depth, missing):
    X, y = generate_regression_data(rows)
    X[:, 3] = np.round(X[:, 3])
    X[np.random.default_rng(0).random(X.shape) < missing] = np.nan
    model = engine.train_native(X, y + 3 * np.isnan(X[:, 2]) + np.nan_to_num(X[:, 3]), depth=depth)
    probes = generate_threshold_rows(model, X, 1)
    for data in (X, probes, np.asfortranarray(probes), probes.astype("f4")):
        assert_routing_matches_engine(engine, model, data)


def test_routing_with_more_than_255_thresholds(engine):
    X, y = generate_regression_data(9000, columns=2)
    model = engine.train_native(X, y, 40, depth=6, max_bin=2000)
    assert_routing_matches_engine(
        engine, model, np.vstack([X, generate_threshold_rows(model, X, 2)])
    )


@SIZES
@pytest.mark.parametrize("names", [4, 70, 400])
def test_categories(engine, rows, names):
    X, y = generate_table(rows, names=[f"n{code}" for code in range(names)])
    assert_routing_matches_engine(engine, engine.train_native(X, y, depth=5), X)


@SIZES
def test_routing_of_irregular_category_codes(rows):
    X, y = generate_table(rows)
    codes = X.assign(region=X.region.cat.codes).to_numpy(float)
    codes[:, 2] = np.random.default_rng(0).choice(
        [-1, -0.5, 0, 0.5, 1.9, 3, 31, 32, 1e9, np.nan], rows
    )
    assert_routing_matches_engine(LGB, LGB.train_native(X, y), codes)
    model = XGB.train_native(X, y)
    model.feature_names = None
    assert_routing_matches_engine(XGB, model, codes)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
def test_sparse_with_stored_zeros_and_nans(engine, form):
    X, y = generate_regression_data(25_000, columns=12)
    matrix = sparse.csr_matrix(X * (np.random.default_rng(0).random(X.shape) < 0.4))
    matrix.data[::7], matrix.data[3::31] = 0, np.nan
    assert_routing_matches_engine(engine, engine.train_native(matrix, y, depth=6), form(matrix))


@SIZES
@pytest.mark.parametrize("setting", [{"zero_as_missing": True}, {"use_missing": False}])
def test_lightgbm_missing_modes(rows, setting):
    X, y = generate_regression_data(rows)
    X[::3, 0], X[1::5, 1] = 0, np.nan
    model = LGB.train_native(X, y, **setting)
    for data in (X, generate_threshold_rows(model, X, 3), sparse.csr_matrix(X)):
        assert_routing_matches_engine(LGB, model, data)


def test_pruned_nodes_are_not_leaves():
    X, y = generate_regression_data()
    assert_routing_matches_engine(
        XGB, XGB.train_native(X, y, tree_method="exact", gamma=5, depth=7), X
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_routing_is_independent_of_thread_count(engine, form):
    X, y = generate_regression_data(100_000)
    X[X < -0.5] = 0
    model = engine.train_native(form(X[:2000]), y[:2000], 8)
    stored = read_model(model)
    trees = stored.ensemble.trees
    one, three = (
        create_router(stored.prepare_features(form(X)), stored.absent_value, n, trees.splits)
        for n in (1, 3)
    )
    np.testing.assert_array_equal(
        one.route_rows(*trees.get_tree(7)), three.route_rows(*trees.get_tree(7))
    )
