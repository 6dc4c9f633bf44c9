"""Reading and writing XGBoost's model format."""

import numpy as np
import pytest
import xgboost

from leafrefit import refit
from leafrefit.objectives import MAE, Tweedie
from leafrefit.xgboost import ubjson
from tests.helpers.engines import XGB, needs_xgboost
from tests.helpers.reference import compute_reference_predictions
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data()
POSITIVE_TARGET = np.exp(y / 4)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model["trees"][0].update(leaf_scale=[2.0]),
        lambda model: model["trees"][0].pop("default_left"),
        lambda model: model["trees"][0]["left_children"].__setitem__(1, 0),
        lambda model: model["trees"][0]["split_indices"].__setitem__(0, 99),
        lambda model: model.update(tree_weights=[1.0]),
    ],
)
def test_unknown_xgboost_format_raises(monkeypatch, edit):
    model = XGB.train_native(X, y, 2)
    document = ubjson.decode(model.save_raw("ubj"))[0]
    edit(document["learner"]["gradient_booster"]["model"])
    monkeypatch.setattr(xgboost.Booster, "save_raw", lambda *_: ubjson.encode(document))
    with pytest.raises(ValueError, match="unrecognised model layout"):
        refit(model, X, y, MAE())


@needs_xgboost((3, 5))
@pytest.mark.parametrize("ratio", [0.5, 1])
def test_refit_of_projected_vector_leaves_matches_reference(ratio):
    targets = np.column_stack([y, -y, 2 * y, X[:, 2]])
    params = {"multi_strategy": "multi_output_tree", "multi_projection_ratio": ratio}
    model = XGB.train_native(X, targets, 4, **params)
    leaves = XGB.predict_leaves(model, X)
    expected = np.column_stack(
        [compute_reference_predictions(leaves, t, MAE(), 0.1) for t in targets.T]
    )
    fresh = refit(model, X, targets, MAE(), decay=0)
    reloaded = refit(XGB.reload_model(model), X, targets, MAE(), decay=0, learning_rate=0.1)
    np.testing.assert_allclose(XGB.predict(fresh, X), expected, atol=2e-5)
    np.testing.assert_allclose(XGB.predict(reloaded, X), expected, atol=2e-5)


def test_tiny_native_base_score_is_read_as_engine_reads_it():
    model = XGB.train_native(
        X, 1e-6 * POSITIVE_TARGET, 3, objective="count:poisson", base_score=1e-9
    )
    unchanged = refit(model, X, POSITIVE_TARGET, Tweedie(1), decay=1, learning_rate=0.1)
    np.testing.assert_allclose(XGB.predict(unchanged, X), XGB.predict(model, X), atol=2e-5)


def test_base_margin_replaces_tiny_base_score():
    margin = X[:, 2] / 10
    default = XGB.train(X, POSITIVE_TARGET, Tweedie(1), 3, margin=margin)
    tiny = XGB.train(X, POSITIVE_TARGET, Tweedie(1), 3, margin=margin, base_score=1e-9)
    expected = XGB.predict(default, X, margin)
    np.testing.assert_allclose(XGB.predict(tiny, X, margin), expected, atol=2e-5)
