"""Invariants of every entry point, on a pairwise sweep of its arguments."""

import copy
import itertools
import pickle
from collections import namedtuple

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import leafrefit
from leafrefit.objectives import MAE, Huber, Newsvendor, Quantile, SquaredError
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import Elastic

LOSSES = {
    "mae": MAE,
    "levels": lambda link: Quantile([0.2, 0.8], link=link),
    "huber": lambda link: Huber(1.0, link=link),
    "squared": SquaredError,
    "costs": Newsvendor,
    "user": lambda link: UserLogLoss() if link == "log" else Elastic(),
}
FACTORS = {
    "entry": ["train", "class", "estimator", "refit", "calibrate"],
    "engine": ["xgboost", "lightgbm"],
    "loss": list(LOSSES),
    "link": ["identity", "log"],
    "weights": [False, True],
    "init": [None, "linear", "ridge"],
    "margin": [False, True],
    "table": ["array", "pandas", "polars", "sparse"],
}
Case = namedtuple("Case", FACTORS)
ROW_COUNT = 300


class UserLogLoss(Elastic):
    link = "log"


def is_possible(case):
    """Only the estimator has `init`, and LightGBM cannot store levels under the log link."""
    has_estimator = case.entry == "estimator" or (
        case.init and case.entry in ("refit", "calibrate")
    )
    is_storable = (case.engine, case.loss, case.link) != ("lightgbm", "levels", "log")
    return has_estimator or (case.init is None and is_storable)


def generate_pairwise_cases():
    """Seeded cases in which every possible pair of values occurs."""
    cases = [
        case for case in map(Case._make, itertools.product(*FACTORS.values())) if is_possible(case)
    ]
    pairs = [set(itertools.combinations(enumerate(case), 2)) for case in cases]
    rng, missing, chosen = np.random.default_rng(0), set().union(*pairs), []
    while missing:
        best = max(rng.permutation(len(cases))[:600], key=lambda at: len(pairs[at] & missing))
        chosen += [cases[best]] if pairs[best] & missing else []
        missing -= pairs[best]
    return chosen


def generate_inputs(case, seed):
    """The features, the target, and the values per row under the estimator's names."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROW_COUNT, 3)).astype(np.float32).astype(float)
    margin = rng.normal(size=ROW_COUNT).round(2) / 2
    y = X[:, 0] + np.abs(X[:, 1]) / 2 + rng.normal(size=ROW_COUNT) / 3 + margin * case.margin
    y = (np.exp(y / 2) if case.link == "log" else y).astype(np.float32).astype(float)
    forms = {"array": np.asarray, "sparse": sparse.csr_matrix}
    forms["pandas"] = lambda X: pd.DataFrame(X, columns=list("abc"))
    forms["polars"] = lambda X: pl.DataFrame(X, schema=list("abc"))
    per_row = {"sample_weight": rng.integers(1, 9, ROW_COUNT) / 2} if case.weights else {}
    per_row |= {"base_margin": margin / (1 + (case.link == "log"))} if case.margin else {}
    if case.loss == "costs":
        per_row["loss_data"] = {"under": rng.uniform(1, 5, ROW_COUNT), "over": np.ones(ROW_COUNT)}
    return forms[case.table](X), y, per_row


def fit_case(case, X, y, per_row, eval_data=None):
    """The model, and the last value of the metric that it logged on the evaluation set."""
    engine, loss = XGB if case.engine == "xgboost" else LGB, LOSSES[case.loss](link=case.link)
    weight, margin, data = map(per_row.get, ("sample_weight", "base_margin", "loss_data"))
    if case.entry in ("refit", "calibrate"):
        first = case._replace(entry="estimator" if case.init else "class")
        model, _ = fit_case(first, *generate_inputs(case, 5))
        options = {"decay": 0.5} if case.entry == "refit" else {}
        return getattr(leafrefit, case.entry)(model, X, y, **per_row, **options), None
    X_held, y_held, validation_set = eval_data or generate_inputs(case, 1)
    held_weight, held_margin, held_data = map(
        validation_set.get, ("sample_weight", "base_margin", "loss_data")
    )
    if case.entry == "estimator":
        init = Ridge() if case.init == "ridge" else case.init
        settings = {"n_estimators": 12, "learning_rate": 0.3, "calibrate": False, "random_state": 0}
        model = leafrefit.LeafRefitRegressor(loss, case.engine, init=init, **settings)
        model.fit(X, y, **per_row, eval_set={"X": X_held, "y": y_held, **validation_set})
        (curve,) = model.evals_result_["validation_0"].values()
        return model, min(curve)
    if case.loss == "levels" and case.margin:
        margin, held_margin = (np.column_stack([each] * 2) for each in (margin, held_margin))
    if case.entry == "train":
        sets = (
            engine.create_dataset(X, y, weight, margin),
            engine.create_dataset(X_held, y_held, held_weight, held_margin),
        )
        history, options = (
            {},
            {"loss_data": data and dict(zip(sets, (data, held_data), strict=True))},
        )
        if engine is XGB:
            options |= {
                "evals": [(sets[1], "held")],
                "evals_result": history,
                "verbose_eval": False,
            }
        else:
            options |= {"valid_sets": sets[1], "callbacks": [lightgbm.record_evaluation(history)]}
        train = getattr(leafrefit, engine.name).train
        model = train(engine.create_params(objective=loss), sets[0], 8, **options)
    else:
        options = {
            "sample_weight": weight,
            "loss_data": data,
            "eval_loss_data": data and [held_data],
        }
        if engine is XGB:
            model = leafrefit.xgboost.XGBRegressor(objective=loss, n_estimators=8, max_depth=3)
            options |= {"sample_weight_eval_set": [held_weight], "verbose": False}
            options |= {"base_margin": margin, "base_margin_eval_set": [held_margin]}
        else:
            model = leafrefit.lightgbm.LGBMRegressor(objective=loss, n_estimators=8, verbose=-1)
            options |= {"eval_sample_weight": [held_weight]}
            options |= {"init_score": margin, "eval_init_score": [held_margin]}
        history = model.fit(X, y, eval_set=[(X_held, y_held)], **options).evals_result_
    ((*_, last),) = next(iter(history.values())).values()
    return model, last


def predict_case(case, model, X, margin):
    if isinstance(model, leafrefit.LeafRefitRegressor):
        return model.predict(X, base_margin=margin)
    if margin is None:
        return leafrefit.predict(model, X)
    margin = np.column_stack([margin] * 2) if case.loss == "levels" else margin
    if case.engine == "xgboost":
        return leafrefit.predict(model, X, base_margin=margin)
    prediction = leafrefit.predict(model, X)
    return prediction * np.exp(margin) if case.link == "log" else prediction + margin


def save_and_load(case, model, directory):
    if case.engine == "lightgbm":
        getattr(model, "booster_", model).save_model(directory / "model.txt")
        return lightgbm.Booster(model_file=directory / "model.txt")
    model.save_model(directory / "model.json")
    loaded = type(model)()
    loaded.load_model(directory / "model.json")
    return loaded


@pytest.mark.parametrize(
    "case", generate_pairwise_cases(), ids=lambda case: "-".join(map(str, case))
)
def test_invariants_hold_for_pairwise_case(case, tmp_path):
    (X, y, per_row), (X_held, y_held, validation_set) = (
        generate_inputs(case, 0),
        generate_inputs(case, 1),
    )
    model, logged = fit_case(case, X, y, per_row)
    expected = predict_case(case, model, X_held, margin := validation_set.pop("base_margin", None))

    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    if hasattr(model, "set_params"):
        copies.append(copy.deepcopy(model).set_params(n_jobs=1))
    if not isinstance(model, leafrefit.LeafRefitRegressor):
        copies.append(save_and_load(case, model, tmp_path))
    for each in copies:
        np.testing.assert_array_equal(predict_case(case, each, X_held, margin), expected)

    if logged is not None:
        loss = LOSSES[case.loss](link=case.link)
        # Sorting the levels can only lower their loss, and only where they crossed.
        tolerance = 0.02 if case.loss == "levels" else 1e-4
        assert logged == pytest.approx(
            loss.metric(y_held, expected, **validation_set), rel=tolerance
        )

    for name, given in per_row.items():
        other = (
            {"under": given["over"], "over": given["under"]} if name == "loss_data" else given[::-1]
        )
        changed, _ = fit_case(case, X, y, per_row | {name: other})
        assert np.abs(predict_case(case, changed, X_held, margin) - expected).max() > 1e-4, name
    if case.loss != "costs":
        with pytest.raises(ValueError, match="loss_data"):
            fit_case(case, X, y, per_row | {"loss_data": {"under": np.ones(ROW_COUNT)}})
