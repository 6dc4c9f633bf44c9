"""Saves what a user of format version 1 could store. Run it with commit e977e5b importable.

`save.py files OUTPUT_DIRECTORY` wrote the files beside this one.
`save.py estimators OUTPUT_DIRECTORY` writes pickles that depend on the installed libraries, so the
tests run it themselves.
"""

import json
import pickle
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import xgboost

import leafrefit
from leafrefit.objectives import MAE, MAPE, Huber, Quantile

LEARNING_RATES = [1.0, 0.5, 0.25]
MONOTONE_CONSTRAINTS = [1, 0]
X = np.column_stack([np.arange(60) % 10, np.arange(60) * 7 % 13]).astype(float)
y = X[:, 0] * np.sin(X[:, 0]) + X[:, 1] / 4
TABLE = pd.DataFrame({"size": X[:, 0], "kind": [f"kind {int(code) % 3}" for code in X[:, 1]]})
LOSSES = [MAE(), MAE(method="linear"), Quantile([0.1, 0.9]), Huber(2.0), MAPE(1.0, adaptive=False)]


def save_files(output_directory):
    native_models = {
        "json": xgboost.train({"max_depth": 2}, xgboost.DMatrix(X, y), 3),
        "txt": lightgbm.train({"min_data": 5, "verbose": -1}, lightgbm.Dataset(X, y), 3),
    }
    predictions = {}
    for suffix, native_model in native_models.items():
        for name, loss in {"median": MAE(), "levels": Quantile([0.45, 0.55])}.items():
            params = {
                "learning_rate": LEARNING_RATES,
                "monotone_constraints": MONOTONE_CONSTRAINTS,
                "decay": 0,
            }
            model = leafrefit.refit(native_model, X, y, loss, **params)
            model.save_model(output_directory / f"{name}.{suffix}")
            predictions[f"{name}.{suffix}"] = leafrefit.predict(model, X).round(6).tolist()
    (output_directory / "predictions.json").write_text(json.dumps(predictions))
    (output_directory / "losses.pickle").write_bytes(
        pickle.dumps([*LOSSES, Huber().metric], protocol=4)
    )


def save_estimators(output_directory):
    models = [
        leafrefit.LeafRefitRegressor(loss, engine, n_estimators=8, random_state=0).fit(TABLE, y + 9)
        for engine in ("lightgbm", "xgboost")
        for loss in ("huber", Quantile([0.1, 0.9]))
    ]
    pairs = [(model, model.predict(TABLE)) for model in models]
    (output_directory / "estimators.pickle").write_bytes(pickle.dumps((leafrefit.__file__, pairs)))


if __name__ == "__main__":
    {"files": save_files, "estimators": save_estimators}[sys.argv[1]](Path(sys.argv[2]))
