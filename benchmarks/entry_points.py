"""Times each entry point and prints JSON. `speed entry_points` runs it on any commit."""

import json
import timeit
from functools import partial

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leafrefit
from leafrefit.objectives import Quantile

LOSS = Quantile([0.1, 0.5, 0.9])
X, y = make_friedman1(1_005_000, noise=1, random_state=0)


def create_models():
    """Yield each model's name, the model, and the row counts to time it on."""
    row_counts = (100, 10_000, 1_000_000)
    yield "`LeafRefitRegressor`", leafrefit.LeafRefitRegressor(LOSS, random_state=0), row_counts
    for tree_count, case_count in ((51, 3), (5001, 2)):
        params = {"objective": LOSS, "n_estimators": tree_count // 3}
        yield (
            f"`XGBRegressor`, {tree_count:,} trees",
            leafrefit.xgboost.XGBRegressor(**params),
            row_counts[:case_count],
        )
        model = leafrefit.lightgbm.LGBMRegressor(verbose=-1, **params)
        yield f"`LGBMRegressor`, {tree_count:,} trees", model, row_counts[:case_count]
    if hasattr(leafrefit, "distribution"):
        model = leafrefit.lightgbm.LGBMRegressor(objective=LOSS, n_estimators=17, verbose=-1)
        yield "Pipeline, 51 trees", make_pipeline(StandardScaler(), model), row_counts


def time_entry_points(model, row_count):
    new_data = X[-row_count:], y[-row_count:] + np.sin(X[-row_count:, 0])
    calls = {
        name: partial(getattr(leafrefit, name), model, *new_data, LOSS)
        for name in ("refit", "calibrate")
    }
    calls["predict"] = partial(leafrefit.predict, model, new_data[0])
    if hasattr(leafrefit, "distribution"):
        calls["distribution"] = lambda: leafrefit.distribution(model, new_data[0]).crps(new_data[1])
    return {
        name: min(timeit.repeat(call, number=1, repeat=1 if row_count > 10**5 else 3))
        for name, call in calls.items()
    }


if __name__ == "__main__":
    results = {}
    for name, model, row_counts in create_models():
        model.fit(X[:5000], y[:5000])
        time_entry_points(
            model, 70_000 if len(row_counts) > 2 else 100
        )  # This loads the compiled kernels.
        results |= {
            f"{name}, {row_count:,} rows": time_entry_points(model, row_count)
            for row_count in row_counts
        }
    print(json.dumps(results))
