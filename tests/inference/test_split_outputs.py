"""`split_outputs` returns one model per quantile level or target."""

import numpy as np
import pytest

import leafrefit
from leafrefit.objectives import Quantile
from tests.helpers.drop_in import create_regressor
from tests.helpers.engines import XGB
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data(900)


def fit_with_stopping(engine, model, **options):
    name = "early_stopping_rounds"
    model.set_params(**{name: 5}).fit(X[:600], y[:600], eval_set=[(X[600:], y[600:])], **options)
    (curves,) = model.evals_result_.values()
    return curves


@pytest.mark.parametrize("source", ["booster", "wrapper"])
def test_split_outputs(engine, source):
    loss = Quantile([0.1, 0.5, 0.9])
    model = engine.train(X, y, loss)
    if source == "wrapper":
        model = create_regressor(engine, objective=loss, n_estimators=300)
        fit_with_stopping(engine, model)
    parts = [
        engine.predict(engine.reload_model(part), X) for part in leafrefit.split_outputs(model)
    ]
    np.testing.assert_allclose(np.sort(parts, axis=0).T, leafrefit.predict(model, X), atol=1e-5)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_split_outputs_of_several_targets(strategy):
    model = XGB.train_native(X, np.column_stack([y + 100, -y]), multi_strategy=strategy)
    parts = [XGB.reload_model(part) for part in leafrefit.split_outputs(model)]
    for part, expected in zip(parts, XGB.predict(model, X).T, strict=True):
        np.testing.assert_allclose(XGB.predict(part, X), expected, atol=1e-4)
        np.testing.assert_allclose(
            XGB.predict_contributions(part, X).sum(axis=1), expected, atol=1e-3
        )
