"""The conditions under which training shrinks small leaves."""

from functools import partial

import lightgbm
import numpy as np
import pytest

import leafrefit
from leafrefit.objectives import Quantile
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data(900)


def find_exact_small_leaves(model):
    """Return the tree index of each leaf that the default rule would shrink, but that is exact."""
    audit = leafrefit.audit_leaves(model, X, y)
    columns = audit.columns
    is_small = (columns["shrinkage_factor"] < 0.9) & (np.abs(columns["exact_value"]) > 1e-3)
    assert is_small.any()
    return set(
        columns["tree_index"][
            is_small & np.isclose(columns["stored_value"], columns["exact_value"])
        ].tolist()
    )


def test_small_leaves_are_exact_only_with_explicit_leaf_size(engine):
    train = partial(engine.train, X, y, Quantile(0.9), 10, depth=6)
    assert not find_exact_small_leaves(train(min_rows=None))
    assert leafrefit.audit_leaves(train(min_rows=2), X, y).exact_fraction == 1


def test_callback_can_set_leaf_size():
    params = {"objective": Quantile(0.9), "learning_rate": 0.5, "verbose": -1}
    dataset = lightgbm.Dataset(X, y)
    leafrefit.lightgbm.train(params | {"min_child_samples": 5}, dataset, 1)

    def set_leaf_size(env):
        if env.iteration == 9:
            env.model.reset_parameter({"min_child_samples": 25})

    model = leafrefit.lightgbm.train(params, dataset, 12, callbacks=[set_leaf_size])
    assert find_exact_small_leaves(model) == {10, 11}
    assert np.bincount(LGB.predict_leaves(model, X)[:, -1]).min() >= 25


def test_continued_training_shrinks_leaves_as_one_call_does(engine):
    train = partial(engine.train, X, y, Quantile(0.95), depth=6, min_rows=None)
    earlier = {"xgb_model" if engine is XGB else "init_model": train(10)}
    continued, whole = train(10, options=earlier), train(20)
    np.testing.assert_allclose(engine.predict(continued, X), engine.predict(whole, X), atol=1e-5)


@pytest.mark.parametrize("chosen", [None, 2])
def test_continued_native_model_passes_on_only_chosen_leaf_size(chosen):
    options = {"xgb_model": XGB.train_native(X, y, 10, depth=6, min_rows=chosen)}
    model = XGB.train(X, y, Quantile(0.9), 5, depth=6, min_rows=None, options=options)
    later_trees = find_exact_small_leaves(model) - set(range(10))
    assert later_trees == (set(range(10, 15)) if chosen else set())
