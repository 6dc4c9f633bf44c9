"""Losses that are given by name, or read from the model."""

import numpy as np
import pytest

from leafrefit import intercept, predict, refit
from leafrefit.objectives import MAE, MAPE, Huber, Quantile, SquaredError, Tweedie
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import Inventory, generate_regression_data

X, y = generate_regression_data(1500)
POSITIVE = np.exp(y / 4)


@pytest.mark.parametrize(
    ("engine", "params", "loss"),
    [
        (XGB, {}, SquaredError()),
        (XGB, {"objective": "reg:absoluteerror"}, MAE()),
        (XGB, {"objective": "count:poisson"}, Tweedie(1.0)),
        (XGB, {"objective": "reg:gamma", "base_score": 1.2}, Tweedie(2.0)),
        (XGB, {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}, Tweedie(1.2)),
        (LGB, {}, SquaredError()),
        (LGB, {"objective": "quantile", "alpha": 0.3}, Quantile(0.3)),
        (LGB, {"objective": "huber", "alpha": 0.2}, Huber(0.2)),
        (LGB, {"objective": "poisson"}, Tweedie(1.0)),
        (LGB, {"objective": "tweedie", "tweedie_variance_power": 1.2}, Tweedie(1.2)),
    ],
)
def test_loss_defaults_to_native_objective(engine, params, loss):
    model = engine.train_native(X, POSITIVE, 5, **params)
    expected = predict(refit(model, X, POSITIVE, loss), X)
    for _ in range(2):
        model = engine.reload_model(refit(model, X, POSITIVE))
        np.testing.assert_allclose(predict(model, X), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "loss", [Quantile([0.2, 0.7]), Quantile(0.9, link="log"), Huber(), MAPE(2.0)], ids=repr
)
def test_file_records_loss_that_engine_lacks(engine, loss):
    model = engine.reload_model(engine.train(X, POSITIVE, loss, 5))
    again = refit(model, X, POSITIVE, decay=0)
    np.testing.assert_allclose(predict(again, X), predict(model, X), rtol=1e-5)


def test_unknown_loss_must_be_given(engine):
    with pytest.raises(ValueError, match="loss is required"):
        refit(engine.reload_model(engine.train(X, y, Inventory(), 3)), X, y)
    for name, cause in (("quantile", "needs a level"), ("median", "no loss is named")):
        with pytest.raises(ValueError, match=cause):
            refit(engine.train_native(X, y, 3), X, y, name)


def test_loss_by_name(engine):
    named, given = (refit(engine.train_native(X, y, 3), X, y, loss) for loss in ("mae", MAE()))
    assert engine.serialize_model(named) == engine.serialize_model(given)
    assert intercept([1, 2, 9], "squared_error") == pytest.approx(4)
