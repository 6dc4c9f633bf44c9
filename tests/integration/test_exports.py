"""What we return is an ordinary model, to the engines and to the tools around them."""

import json
import pickle
import re
import subprocess
import sys

import numpy as np
import onnxmltools
import onnxruntime
import pytest
import shap
import treelite
from onnxmltools.convert.common.data_types import FloatTensorType

import leafrefit
from leafrefit import LeafRefitRegressor, calibrate, refit, split_outputs
from leafrefit.objectives import MAE, MAPE, Huber, Quantile
from tests.helpers.drop_in import create_regressor
from tests.helpers.engines import LGB, XGB
from tests.helpers.manual import ROOT
from tests.helpers.samples import Inventory, generate_regression_data

X, y = generate_regression_data()
LOSSES = {
    "MAE": MAE(),
    "Quantile": Quantile(0.9),
    "Huber": Huber(),
    "MAPE": MAPE(1),
    "Loss": Inventory(),
}
MULTI_QUANTILE_LOSS = Quantile([0.1, 0.5, 0.9])
MANUAL = (ROOT / "docs" / "deploy.md").read_text(encoding="utf-8")


def predict_with_treelite(engine, model):
    converted = getattr(treelite.frontend, f"from_{engine.name}")(model)
    return treelite.gtil.predict(converted, X).squeeze()


def predict_with_onnx(engine, model):
    types = [("X", FloatTensorType([None, X.shape[1]]))]
    converted = getattr(onnxmltools, f"convert_{engine.name}")(model, initial_types=types)
    session = onnxruntime.InferenceSession(converted.SerializeToString())
    return session.run(None, {"X": X.astype(np.float32)})[0].squeeze()


@pytest.mark.parametrize("name", LOSSES)
def test_single_outputs_export(engine, name):
    loss = LOSSES[name]
    stored = re.search(rf"\| `{name}`[^|]* \| `(reg:\w+)` \| `(\w+)` \|", MANUAL)
    for model in (
        engine.train(X, y + 9, loss, 8),
        refit(engine.train_native(X, y, 8), X, y + 9, loss),
        leafrefit.prune_trees(engine.train(X, y + 9, loss, 20), X, 6),
    ):
        expected, explainer = engine.predict(model, X), shap.TreeExplainer(model)
        assert engine.get_objective_name(model) == stored[1 if engine is XGB else 2]
        np.testing.assert_allclose(predict_with_treelite(engine, model), expected, atol=1e-4)
        np.testing.assert_allclose(predict_with_onnx(engine, model), expected, atol=1e-4)
        total = explainer.shap_values(X).sum(axis=1) + explainer.expected_value
        np.testing.assert_allclose(total, expected, atol=1e-4)


def test_multi_level_export_support_matches_manual():
    xgboost_model, lightgbm_model = (
        engine.train(X, y, MULTI_QUANTILE_LOSS, 30, rate=0.9) for engine in (XGB, LGB)
    )
    unsorted = XGB.predict(xgboost_model, X)
    assert (np.diff(unsorted) < 0).any()
    np.testing.assert_allclose(predict_with_treelite(XGB, xgboost_model), unsorted, atol=1e-4)
    for model in (lightgbm_model, LGB.reload_model(lightgbm_model)):
        with pytest.raises((RuntimeError, AttributeError)):  # it has no objective to convert
            predict_with_onnx(LGB, model)


@pytest.mark.parametrize("link", ["identity", "log"])
def test_each_level_of_estimator_exports(engine, link):
    loss = Quantile([0.1, 0.5, 0.9], link=link)
    model = LeafRefitRegressor(loss, engine.name, learning_rate=0.4, early_stopping_rounds=3)
    expected, parts = model.fit(X, y + 30).predict(X), split_outputs(model)
    for convert in (predict_with_treelite, predict_with_onnx):
        seen = np.sort([convert(engine, part) for part in parts], axis=0).T
        np.testing.assert_allclose(seen, expected, rtol=1e-5)
    explainers = map(shap.TreeExplainer, parts)
    margins = np.sort([e.shap_values(X).sum(axis=1) + e.expected_value for e in explainers], axis=0)
    np.testing.assert_allclose(np.exp(margins.T) if link == "log" else margins.T, expected, 1e-4)


def test_shap_explains_leafrefit_regressors(engine):
    wrapper = getattr(getattr(leafrefit, engine.name), engine.Regressor.__name__)
    model = wrapper(objective=Quantile(0.9), n_estimators=8).fit(X, y)
    explanation = shap.Explainer(model)(X)
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.predict(X), atol=1e-4)


def test_models_load_without_leafrefit(engine, tmp_path):
    wrapper = engine.Regressor(objective=MAE(), n_estimators=5).fit(X, y)
    models = [
        engine.train(X, y, MULTI_QUANTILE_LOSS, 5),
        engine.train(X, y, Inventory(), 5),
        calibrate(engine.train_native(X, y, 5, loss=Huber()), X, y, MAE()),
        refit(wrapper, X, y, Quantile(0.9)),
    ]
    data = [X if engine is LGB or index == 3 else None for index in range(4)]
    (tmp_path / "models").write_bytes(pickle.dumps((list(zip(models, data, strict=True)), X)))
    script = """
import json, pickle, sys
sys.modules["leafrefit"] = sys.modules["tests"] = None
pairs, X = pickle.load(open("models", "rb"))
seen = [m.inplace_predict(X) if d is None else m.predict(d) for m, d in pairs]
print(json.dumps([prediction.tolist() for prediction in seen]))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    for model, given, seen in zip(models, data, json.loads(output.splitlines()[-1]), strict=True):
        np.testing.assert_array_equal(
            seen, model.inplace_predict(X) if given is None else model.predict(X)
        )


@pytest.mark.parametrize("loss", [MAE(), Quantile(0.9, link="log")], ids=repr)
def test_onnxmltools_converts_drop_in_classes(engine, loss):
    values, target = generate_regression_data()
    model = create_regressor(engine, objective=loss).fit(values, np.exp(target / 4))
    convert = getattr(onnxmltools, f"convert_{engine.name}")
    converted = convert(model, initial_types=[("X", FloatTensorType([None, 4]))])
    session = onnxruntime.InferenceSession(converted.SerializeToString())
    (served,) = session.run(None, {"X": values.astype(np.float32)})
    np.testing.assert_allclose(served.ravel(), model.predict(values), rtol=1e-4)


@pytest.mark.parametrize("strategy", ["multi_output_tree", "one_output_per_tree"])
@pytest.mark.parametrize("link", ["identity", "log"])
def test_onnxmltools_rejects_leafrefit_xgboost_class_with_several_levels(link, strategy):
    loss = Quantile([0.1, 0.9], link=link)
    model = create_regressor(XGB, objective=loss, multi_strategy=strategy).fit(X, y + 30)
    with pytest.raises(ValueError, match=r"got 2.*split_outputs"):
        predict_with_onnx(XGB, model)


def test_onnxmltools_rejects_leafrefit_xgboost_class_with_several_targets():
    model = create_regressor(XGB).fit(X, np.column_stack([y, y + 5]))
    with pytest.raises(ValueError, match=r"got 2.*split_outputs"):
        predict_with_onnx(XGB, model)
