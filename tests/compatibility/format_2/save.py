"""Saves what a user of format version 2 could store. Run it with commit 1293d21 importable.

`save.py OUTPUT_DIRECTORY` wrote the files beside this one, with XGBoost 3.2 and LightGBM 4.7. The
tests also run it with the installed libraries. The predictions are computed before pickling.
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
from leafrefit.objectives import MAE, Expectile, Huber, Newsvendor, Quantile

ROW_INDICES = np.arange(120)
X = np.column_stack(
    [ROW_INDICES % 10, ROW_INDICES * 7 % 13, ROW_INDICES % 10 + ROW_INDICES % 7 / 5]
).astype(float)
SIGNED_Y = 3 * X[:, 0] - 2 * X[:, 1] + 4 * np.sin(ROW_INDICES)
POSITIVE = np.exp(SIGNED_Y / 15)
TABLE = pd.DataFrame(X, columns=list("abc")).assign(kind=[f"kind {row % 3}" for row in ROW_INDICES])
TABLE.loc[::11, "a"] = np.nan
LOG_EXPOSURE = np.log(1 + ROW_INDICES % 4)
LOSSES = [MAE(link="log"), Expectile(0.8), Newsvendor(), Quantile([0.1, 0.9], link="log")]
INTERVAL_LOSS = Quantile([0.1, 0.9])
LOG_INTERVAL_LOSS = LOSSES[-1]
# name: (loss, init, features, target, base margin)
ESTIMATORS = {
    "plain": (INTERVAL_LOSS, None, TABLE, POSITIVE, None),
    "linear": (INTERVAL_LOSS, "linear", TABLE, SIGNED_Y, None),
    "ridge": (Huber(), Ridge(), X, SIGNED_Y, None),
    "linear log": (LOG_INTERVAL_LOSS, "linear", TABLE, POSITIVE, None),
    "ridge log": (MAE(link="log"), Ridge(), X, POSITIVE, LOG_EXPOSURE),
}


def predictions(name, model):
    _, _, features, _, base_margin = ESTIMATORS.get(
        name.partition(": ")[2], (None, None, X, None, None)
    )
    return model.predict(features, **({} if base_margin is None else {"base_margin": base_margin}))


def create_models():
    for engine in ("lightgbm", "xgboost"):
        for name, (loss, init, features, y, base_margin) in ESTIMATORS.items():
            params = {"init": init, "n_estimators": 4, "learning_rate": 0.3, "random_state": 0}
            model = leafrefit.LeafRefitRegressor(loss, engine, **params)
            yield f"{engine}: {name}", model.fit(features, y, base_margin=base_margin)
        regressor = getattr(leafrefit, engine).__dict__[
            "XGBRegressor" if engine == "xgboost" else "LGBMRegressor"
        ]
        regressor_params = {
            "n_estimators": 3,
            "max_depth": 2,
            "verbosity": 0 if engine == "xgboost" else -1,
        }
        yield f"{engine}: class", regressor(**regressor_params).fit(X, SIGNED_Y)
        yield (
            f"{engine}: class, levels",
            regressor(objective=INTERVAL_LOSS, **regressor_params).fit(X, SIGNED_Y),
        )
        log_link_model = regressor(objective=LOSSES[0], **regressor_params).fit(X, POSITIVE)
        yield f"{engine}: class, log", log_link_model
        yield (
            f"{engine}: class, refitted",
            leafrefit.refit(log_link_model, X, POSITIVE, Quantile(0.8)),
        )


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    fitted_models = dict(create_models())
    assert leafrefit.__version__ == "0.2.0"
    expected = {
        name: predictions(name, model).round(7).tolist() for name, model in fitted_models.items()
    }
    pickles = {name: pickle.dumps(model, protocol=4) for name, model in fitted_models.items()}
    pickles["losses"] = pickle.dumps(LOSSES, protocol=4)
    (output_directory / "predictions.json.gz").write_bytes(
        gzip.compress(json.dumps(expected).encode())
    )
    (output_directory / "models.pickle.gz").write_bytes(
        gzip.compress(pickle.dumps(pickles, protocol=4))
    )
