"""MLflow records our functions and classes as it records the engines' own."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import xgboost

import leafrefit
from leafrefit.objectives import Quantile
from tests.helpers.engines import LGB
from tests.helpers.samples import generate_regression_data

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
mlflow = pytest.importorskip("mlflow")

X, y = generate_regression_data(600)
LEVEL = 0.8
NATIVE_OBJECTIVES = {
    "xgboost": {"objective": "reg:quantileerror", "quantile_alpha": LEVEL},
    "lightgbm": {"objective": "quantile", "alpha": LEVEL},
}


@pytest.fixture
def flavor(engine, tmp_path, monkeypatch):
    """The engine's MLflow module, with autolog on and a file store in `tmp_path`."""
    module = importlib.import_module(f"mlflow.{engine.name}")
    # MLflow would start a process for each model to list its imports.
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *_, **__: [])
    mlflow.set_tracking_uri((tmp_path / "store").as_uri())
    mlflow.set_experiment("test")
    module.autolog()
    yield module
    module.autolog(disable=True)
    mlflow.set_tracking_uri(None)


def train_model(engine, module, entry_point, params):
    """Train with early stopping through `module`, which is the engine or our replacement."""
    params = params | {"learning_rate": 0.5, "max_depth": 3}
    if engine is LGB:
        params |= {"verbose": -1, "early_stopping_rounds": 3}
    train, valid = (X[:400], y[:400]), (X[400:], y[400:])
    if entry_point == "fit":
        model = getattr(module, engine.Regressor.__name__)(n_estimators=200, **params)
        if engine is LGB:
            return model.fit(*train, eval_X=valid[0], eval_y=valid[1])
        return model.set_params(early_stopping_rounds=3).fit(*train, eval_set=[valid], verbose=0)
    if engine is LGB:
        valid_sets = [lightgbm.Dataset(*valid)]
        return module.train(params, lightgbm.Dataset(*train), 200, valid_sets=valid_sets)
    options = {"evals": [(xgboost.DMatrix(*valid), "valid")], "early_stopping_rounds": 3}
    return module.train(params, xgboost.DMatrix(*train), 200, verbose_eval=False, **options)


def record_run(*arguments):
    with mlflow.start_run() as run:
        model = train_model(*arguments)
        if hasattr(model, "score"):
            model.score(X, y)
    return model, mlflow.get_run(run.info.run_id)


def load_logged_model(flavor, run):
    (output,) = run.outputs.model_outputs
    return flavor.load_model(f"models:/{output.model_id}")


def list_datasets(run):
    return sorted(entry.dataset.digest for entry in run.inputs.dataset_inputs)


@pytest.mark.parametrize("entry_point", ["train", "fit"])
def test_autolog_records_same_entries_as_for_engine(engine, flavor, entry_point):
    params = NATIVE_OBJECTIVES[engine.name]
    _, native = record_run(engine, engine.module, entry_point, params)
    _, run = record_run(engine, getattr(leafrefit, engine.name), entry_point, params)
    expected_params = native.data.params
    if engine is LGB and entry_point == "fit":  # Our class has another default.
        expected_params |= {"min_child_samples": "None"}
    assert run.data.params == expected_params
    assert run.data.metrics.keys() == native.data.metrics.keys()
    assert list_datasets(run) == list_datasets(native) != []
    assert len(run.outputs.model_outputs) == len(native.outputs.model_outputs) == 1


@pytest.mark.parametrize("entry_point", ["train", "fit"])
@pytest.mark.parametrize("levels", [[LEVEL], [0.2, 0.9]], ids=str)
def test_autolog_records_loss_its_metric_and_its_model(engine, flavor, entry_point, levels):
    loss = Quantile(levels if len(levels) > 1 else levels[0])
    module = getattr(leafrefit, engine.name)
    model, run = record_run(engine, module, entry_point, {"objective": loss})
    assert run.data.params["objective"] == repr(loss)
    logged = load_logged_model(flavor, run)
    np.testing.assert_allclose(leafrefit.predict(logged, X), leafrefit.predict(model, X))

    (name,) = (name for name in run.data.metrics if name.endswith("-quantile"))
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, name)
    values = {entry.step: entry.value for entry in history}
    assert sorted(values) == list(range(len(values)))
    assert len(values) > 4
    if engine is LGB:
        predictions = logged.predict(X[400:])
    else:
        booster = logged if entry_point == "train" else logged.get_booster()
        predictions = booster[: model.best_iteration + 1].inplace_predict(X[400:])
    residuals = y[400:, None] - predictions.reshape(200, -1)
    pinball_loss = np.maximum(residuals * levels, residuals * (np.array(levels) - 1)).mean()
    assert min(values.values()) == pytest.approx(pinball_loss, rel=1e-5)


@pytest.mark.parametrize("entry_point", ["train", "fit"])
def test_autolog_records_objectives_that_engine_trains(engine, flavor, entry_point):
    model, run = record_run(engine, getattr(leafrefit, engine.name), entry_point, {})
    assert run.data.params["max_depth"] == "3"
    logged = load_logged_model(flavor, run)
    np.testing.assert_allclose(leafrefit.predict(logged, X), leafrefit.predict(model, X))


@pytest.mark.slow
def test_autolog_may_be_enabled_before_leafrefit_is_imported(tmp_path, monkeypatch):
    script = """
import sys
import mlflow, numpy as np
mlflow.set_tracking_uri(sys.argv[1])
mlflow.set_experiment("test")
mlflow.xgboost.autolog(log_models=False)
mlflow.lightgbm.autolog(log_models=False)
from leafrefit.lightgbm import LGBMRegressor
from leafrefit.xgboost import XGBRegressor
X = np.arange(100.0)[:, None]
for model in XGBRegressor(objective="reg:absoluteerror"), LGBMRegressor(objective="l1"):
    model.set_params(n_estimators=2).fit(X, X[:, 0])
    assert mlflow.last_active_run().data.params["objective"] == model.objective
"""
    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID", raising=False)
    command = [sys.executable, "-c", script, (tmp_path / "store").as_uri()]
    subprocess.run(command, check=True, cwd=Path(leafrefit.__file__).parents[1])


def test_documented_save_call_restores_drop_in_class(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    (call,) = re.findall(r"`(mlflow\.lightgbm\.save_model\(.*?\))`", page)
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *_, **__: [])
    model = leafrefit.lightgbm.LGBMRegressor(objective=Quantile([0.1, 0.9]), verbose=-1).fit(X, y)
    eval(call, {"mlflow": mlflow, "model": model, "path": tmp_path / "model"})
    loaded = mlflow.lightgbm.load_model(str(tmp_path / "model"))
    assert loaded.objective == model.objective
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
