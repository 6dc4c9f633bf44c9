"""Training with `grow_fraction` below 1."""

import json

import numpy as np
import pytest
from scipy import sparse

from leafrefit.objectives import MAE, Quantile
from tests.helpers.engines import LGB
from tests.helpers.samples import generate_regression_data


def get_root_split_features(engine, model):
    if engine is LGB:
        return [t["tree_structure"].get("split_feature") for t in model.dump_model()["tree_info"]]
    trees = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    return [tree["split_indices"][0] for tree in trees]


def test_row_subsamples_draw_own_columns_and_start_goss_at_same_round():
    options = {"grow_fraction": 1 / 8}
    rows = generate_regression_data(4000)
    model = LGB.train(
        *rows, MAE(), 8, options=options, feature_fraction=0.25, feature_fraction_seed=5
    )
    assert len(set(get_root_split_features(LGB, model))) > 1
    model = LGB.train(*rows, MAE(), 24, options=options, data_sample_strategy="goss")
    grown = [tree["tree_structure"]["internal_count"] for tree in model.dump_model()["tree_info"]]
    assert grown[0] > 2 * max(grown[16:])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_grow_fraction_is_accurate_on_sorted_rows(engine, form):
    (X, y), (X_test, y_test) = generate_regression_data(8000), generate_regression_data(4000, 1)
    order = np.argsort(y)
    errors = [
        MAE().metric(y_test, engine.predict(model, form(X_test)))
        for model in (
            engine.train(form(X[order]), y[order], MAE(), 60, options={"grow_fraction": f})
            for f in (1, 0.25)
        )
    ]
    assert errors[0] != errors[1] < 1.03 * errors[0]


@pytest.mark.parametrize("loss", [MAE(), Quantile(0.9)], ids=repr)
def test_row_subsamples_keep_reducing_loss(engine, loss, monkeypatch):
    """Without gradient bias correction, trees keep fitting the noise of their row subsample."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 12, (16_000, 4)).astype(float)
    y = rng.normal(size=(12, 12))[X[:, 0].astype(int), X[:, 1].astype(int)]
    y += 2 * rng.exponential(size=len(y))

    def attained(fraction):
        options = {"grow_fraction": fraction}
        model = engine.train(X, y, loss, 250, rate=0.5, min_rows=20, options=options)
        return loss.metric(y, engine.predict(model, X))

    remembering = attained(1 / 4)
    monkeypatch.setattr("leafrefit.boosting.subsampling._BIAS_LEARNING_RATE", 0.0)
    assert remembering < 0.99 * attained(1 / 4)
