"""What users stored with commit e977e5b still opens, and predicts the same."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.base import clone

import leafrefit
from leafrefit.objectives import MAE, Huber, Quantile
from tests.compatibility.format_1.save import LOSSES, TABLE, X, y

DIRECTORY = Path(__file__).parent / "format_1"
PREDICTIONS = json.loads((DIRECTORY / "predictions.json").read_text())


@pytest.mark.parametrize("name", PREDICTIONS)
def test_model_files_keep_their_predictions_rates_and_constraints(name):
    model = (xgboost if name.endswith("json") else lightgbm).Booster(model_file=DIRECTORY / name)
    loss = MAE() if name.startswith("median") else Quantile([0.45, 0.55])
    # The same leaves come back only if the refit finds the recorded rates and constraints.
    for each in (model, leafrefit.refit(model, X, y, loss, decay=0)):
        np.testing.assert_allclose(leafrefit.predict(each, X), PREDICTIONS[name], atol=1e-5)


def test_pickled_losses():
    *losses, metric = pickle.loads((DIRECTORY / "losses.pickle").read_bytes())
    assert losses == LOSSES
    assert leafrefit.intercept([1, 2, 9], losses[0]) == 2
    assert metric.loss == Huber()
    assert metric([1, 2], [2, 4]) == 1.5


def test_pickled_estimators(released):
    released = released("e977e5b")
    command = [sys.executable, DIRECTORY / "save.py", "estimators", released]
    subprocess.run(command, cwd=released, env=os.environ | {"PYTHONPATH": released}, check=True)
    source, pairs = pickle.loads((released / "estimators.pickle").read_bytes())
    assert Path(source).is_relative_to(released)
    for model, expected in pairs:
        np.testing.assert_allclose(model.predict(TABLE), expected, rtol=1e-12)
        assert model.feature_importances_.sum() == pytest.approx(1)
        assert clone(model).fit(TABLE, y).predict(TABLE).shape == expected.shape
