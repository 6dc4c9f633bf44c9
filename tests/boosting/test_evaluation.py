"""Evaluation sets and metrics during training."""

import lightgbm
import numpy as np
import pytest

import leafrefit
from leafrefit.objectives import MAE, Newsvendor
from tests.helpers.drop_in import create_regressor
from tests.helpers.engines import LGB, XGB, needs_xgboost
from tests.helpers.samples import generate_costs, generate_regression_data

X, y = generate_regression_data(900)


def test_training_rows_can_be_evaluated_with_other_costs(engine):
    given, other = generate_costs(900), generate_costs(900, 1) * 3
    model = create_regressor(engine, objective=Newsvendor())
    model.fit(X, y, loss_data=given, eval_set=[(X, y)], eval_loss_data=[other])
    (curves,) = model.evals_result_.values()
    expected = Newsvendor().metric(y, model.predict(X), loss_data=other)
    assert curves["cost"][-1] == pytest.approx(expected, rel=1e-5)


def test_metric_that_is_weighted_sum():
    target, weight, history = np.exp(y / 4), np.arange(900) % 19 + 1.0, {}
    data, params = (
        LGB.create_dataset(X, target, weight),
        {"metric": "gamma_deviance", "verbose": -1},
    )
    options = {"valid_sets": [data], "callbacks": [lightgbm.record_evaluation(history)]}
    model = leafrefit.lightgbm.train(params | {"objective": MAE(link="log")}, data, 3, **options)
    scored = LGB.create_dataset(X, target, weight, model.predict(X))
    expected = lightgbm.Booster(params, scored).eval_train()[0][2]
    assert history["training"]["gamma_deviance"][-1] == pytest.approx(expected, rel=1e-5)


@needs_xgboost((3, 3))
def test_expectile_metric():
    X, y = generate_regression_data()
    history, data = {}, XGB.create_dataset(X, y)
    options = {"evals": [(data, "own")], "evals_result": history, "verbose_eval": False}
    model = XGB.train(X, y, MAE(), 3, options=options, eval_metric="expectile", expectile_alpha=0.8)
    error = y - XGB.predict(model, X)
    expected = np.mean(np.where(error > 0, 0.8, 0.2) * error**2)
    assert history["own"]["expectile"][-1] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="needs expectile_alpha"):
        XGB.train(X, y, MAE(), 3, options=options, eval_metric="expectile")
