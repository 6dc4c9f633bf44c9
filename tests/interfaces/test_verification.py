"""A prediction mismatch or an exceeded size limit raises an error."""

import numpy as np
import pytest

from leafrefit import refit
from leafrefit.core import target_data
from leafrefit.core.routing import base as routing_base
from leafrefit.objectives import MAE
from tests.helpers.engines import XGB
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data()


def test_engine_prediction_mismatch_raises(engine, monkeypatch):
    model, name = engine.train_native(X, y, 3), "inplace_predict" if engine is XGB else "predict"
    real = getattr(engine.module.Booster, name)
    monkeypatch.setattr(engine.module.Booster, name, lambda b, rows, **k: real(b, rows + 0.1, **k))
    with pytest.raises(RuntimeError, match="predictions differ"):
        refit(model, X, y, MAE())
    with pytest.raises(RuntimeError, match="predictions differ"):
        engine.train(X, y, MAE(), 3)


@pytest.mark.parametrize(
    ("module", "limit"), [(routing_base, "MAX_LEAF_COUNT"), (target_data, "MAX_ROW_COUNT")]
)
def test_exceeded_size_limit_raises(engine, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 4)
    with pytest.raises(ValueError, match="limit"):
        refit(engine.train_native(X, y, 1), X, y, MAE())


def test_very_deep_tree():
    chain = np.arange(2000.0)[:, None]
    target = (-1.02) ** chain[:, 0]
    model = XGB.train_native(
        chain, target, 1, rate=1.0, depth=1500, tree_method="exact", **{"lambda": 0}
    )
    assert len(np.unique(XGB.predict_leaves(model, chain))) > 500
    refitted = refit(model, chain, chain[:, 0], MAE(), decay=0, learning_rate=1)
    np.testing.assert_array_equal(XGB.predict(refitted, chain)[-500:], chain[-500:, 0])
