"""Saves what a user of format version 3 could store. Run it with commit 973a79f importable.

`save.py OUTPUT_DIRECTORY` wrote the files beside this one, with XGBoost 3.5 and LightGBM 4.7. The
expected predictions are computed before pickling.
"""

import gzip
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import leafrefit
from leafrefit.objectives import MAE, Huber, Quantile, Tweedie

ROW_INDICES = np.arange(160)
X = np.column_stack(
    [ROW_INDICES % 10, ROW_INDICES * 7 % 13, ROW_INDICES % 10 + ROW_INDICES % 7 / 5]
).astype(float)
SIGNED_Y = 3 * X[:, 0] - 2 * X[:, 1] + 4 * np.sin(ROW_INDICES)
POSITIVE_Y = np.exp(SIGNED_Y / 15)
COUNT_Y = np.floor(POSITIVE_Y)
TWO_TARGETS = np.column_stack([SIGNED_Y + 100, SIGNED_Y])
TABLE = pd.DataFrame(X, columns=list("abc")).assign(kind=[f"kind {i % 3}" for i in ROW_INDICES])
TABLE.loc[::11, "a"] = np.nan
LOG_EXPOSURE = np.log(1 + ROW_INDICES % 4)
LEVELS = Quantile([0.1, 0.5, 0.9])
LOG_LEVELS = Quantile([0.1, 0.5, 0.9], link="log")
# name: (loss, init, features, target, base margin). Each has a location model.
ESTIMATOR_CASES = {
    "location model": (LEVELS, None, TABLE, POSITIVE_Y, None),
    "log counts": (LOG_LEVELS, None, X, COUNT_Y, None),
    "exposure": (Tweedie(1), None, X, COUNT_Y, LOG_EXPOSURE),
    "linear init": (LEVELS, "linear", TABLE, SIGNED_Y, None),
    "ridge init": (Huber(), Ridge(), X, SIGNED_Y, None),
    "linear log init": (MAE(link="log"), "linear", TABLE, POSITIVE_Y, None),
}


def get_inputs(name):
    """Return the features, the target and the per-row keywords of a stored object."""
    case_name = name.split(": ")[1]
    if case_name not in ESTIMATOR_CASES:
        return X, TWO_TARGETS if case_name == "two targets" else POSITIVE_Y, {}
    _, _, features, y, base_margin = ESTIMATOR_CASES[case_name]
    return features, y, {} if base_margin is None else {"base_margin": base_margin}


def compute_outputs(name, stored):
    """Return what a user reads from a stored object, as one array."""
    features, y, row_keywords = get_inputs(name)
    if name.endswith("distribution"):
        quantiles = stored.ppf([[0.02], [0.3], [0.97]])
        return np.vstack([quantiles, stored.sf(1.0), stored.mean(), stored.crps(y)])
    if name.endswith("two targets"):
        # In version 0.3.0 `predict` sorted the targets. The margins are the engine's own.
        return stored.predict(features, output_margin=True)
    return stored.predict(features, **row_keywords)


def create_objects():
    for engine in ("lightgbm", "xgboost"):
        for case_name, (loss, init, features, y, base_margin) in ESTIMATOR_CASES.items():
            params = {"init": init, "n_estimators": 8, "learning_rate": 0.3, "random_state": 0}
            model = leafrefit.LeafRefitRegressor(loss, engine, **params)
            name = f"{engine}: {case_name}"
            yield name, model.fit(features, y, base_margin=base_margin)
            if init is not None:
                yield f"{name}: init_", model.init_
            elif isinstance(loss, Quantile):
                yield f"{name}: distribution", leafrefit.distribution(model, features)

    params = {"n_estimators": 3, "max_depth": 2}
    for engine, regressor, verbosity in (
        ("lightgbm", leafrefit.lightgbm.LGBMRegressor, -1),
        ("xgboost", leafrefit.xgboost.XGBRegressor, 0),
    ):
        for case_name, loss in {"class": Huber(), "class with levels": LEVELS}.items():
            model = regressor(objective=loss, verbosity=verbosity, **params)
            yield f"{engine}: {case_name}", model.fit(X, POSITIVE_Y)
        yield f"{engine}: refitted class", leafrefit.refit(model, X, 2 * POSITIVE_Y)
    model = leafrefit.xgboost.XGBRegressor(objective=Quantile(0.9), **params)
    yield "xgboost: two targets", model.fit(X, TWO_TARGETS)


if __name__ == "__main__":
    assert leafrefit.__version__ == "0.3.0"
    output_directory = Path(sys.argv[1])
    objects = dict(create_objects())
    expected = {name: compute_outputs(name, each).tolist() for name, each in objects.items()}
    pickles = {name: pickle.dumps(each, protocol=4) for name, each in objects.items()}
    encoded = {"predictions.json": json.dumps(expected).encode()}
    encoded["models.pickle"] = pickle.dumps(pickles, protocol=4)
    for file_name, content in encoded.items():
        (output_directory / f"{file_name}.gz").write_bytes(gzip.compress(content))
