"""A common interface to both engines, so that each test runs on both."""

import json
import re

import lightgbm
import numpy as np
import pytest
import xgboost

import leafrefit

XGBOOST_VERSION = tuple(int(part) for part in re.findall(r"\d+", xgboost.__version__)[:2])


def needs_xgboost(low=(0, 0), below=(99, 0)):
    return pytest.mark.skipif(
        not low <= XGBOOST_VERSION < below, reason=f"XGBoost {low} to {below}"
    )


class XGBoost:
    name = "xgboost"
    module = xgboost
    Regressor = xgboost.XGBRegressor
    tolerance = 2e-5

    def create_params(self, rate=0.1, depth=3, min_rows=1, **others):
        base = {"eta": rate, "max_depth": depth, "min_child_weight": min_rows}
        return base | {"tree_method": "hist", "nthread": 1} | others

    def create_dataset(self, X, y=None, weight=None, margin=None):
        return xgboost.DMatrix(X, y, weight=weight, base_margin=margin, enable_categorical=True)

    def train_native(self, X, y, rounds=20, loss=None, weight=None, margin=None, **params):
        data = self.create_dataset(X, y, weight, margin)
        return xgboost.train(self.create_params(**params), data, rounds, obj=loss)

    def train(self, X, y, loss, rounds=20, weight=None, margin=None, options=None, **params):
        data = self.create_dataset(X, y, weight, margin)
        params = self.create_params(objective=loss, **params)
        return leafrefit.xgboost.train(params, data, rounds, **options or {})

    def predict(self, model, X, margin=None):
        return model.predict(self.create_dataset(X, margin=margin), output_margin=True).astype(
            float
        )

    def predict_leaves(self, model, X):
        return (
            model.predict(self.create_dataset(X), pred_leaf=True)
            .reshape(X.shape[0], -1)
            .astype(int)
        )

    def predict_contributions(self, model, X):
        return model.predict(self.create_dataset(X), pred_contribs=True)

    def serialize_model(self, model):
        return bytes(model.save_raw("json"))

    def reload_model(self, model):
        return xgboost.Booster(model_file=model.save_raw("json"))

    def count_rounds(self, model):
        return model.num_boosted_rounds()

    def get_objective_name(self, model):
        return json.loads(model.save_raw("json"))["learner"]["objective"]["name"]

    def create_monotone_params(self, *signs):
        return {"monotone_constraints": signs}

    def overwrite_leaves(self, model):
        document = json.loads(model.save_raw("json"))
        for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
            for node in np.flatnonzero(np.array(tree["left_children"]) == -1):
                tree["split_conditions"][node] = float(node)
        document["learner"]["learner_model_param"]["base_score"] = "7E0"
        return xgboost.Booster(model_file=bytearray(json.dumps(document), "utf-8"))


class LightGBM:
    name = "lightgbm"
    module = lightgbm
    Regressor = lightgbm.LGBMRegressor
    tolerance = 2e-6

    def create_params(self, rate=0.1, depth=3, min_rows=1, **others):
        base = {"learning_rate": rate, "max_depth": depth, "num_leaves": 2**depth}
        small = {"min_data_in_leaf": min_rows, "min_data_in_bin": 1, "min_data_per_group": 5}
        return base | small | {"verbose": -1, "num_threads": 1} | others

    def create_dataset(self, X, y=None, weight=None, margin=None):
        return lightgbm.Dataset(X, y, weight=weight, init_score=margin)

    def train_native(self, X, y, rounds=20, loss=None, weight=None, margin=None, **params):
        params = self.create_params(**params) | ({} if loss is None else {"objective": loss})
        return lightgbm.train(params, self.create_dataset(X, y, weight, margin), rounds)

    def train(self, X, y, loss, rounds=20, weight=None, margin=None, options=None, **params):
        data = self.create_dataset(X, y, weight, margin)
        params = self.create_params(objective=loss, **params)
        return leafrefit.lightgbm.train(params, data, rounds, **options or {})

    def predict(self, model, X, margin=None):
        return model.predict(X) + (0 if margin is None else margin)

    def predict_leaves(self, model, X):
        return model.predict(X, pred_leaf=True)

    def predict_contributions(self, model, X):
        return model.predict(X, pred_contrib=True)

    def serialize_model(self, model):
        return model.model_to_string(num_iteration=-1)

    def reload_model(self, model):
        return lightgbm.Booster(model_str=self.serialize_model(model))

    def count_rounds(self, model):
        return model.current_iteration()

    def get_objective_name(self, model):
        return model.dump_model()["objective"]

    def create_monotone_params(self, *signs):
        return {"monotone_constraints": list(signs)}

    def overwrite_leaves(self, model):
        model = self.reload_model(model)
        for index, tree in enumerate(model.dump_model()["tree_info"]):
            for leaf in range(tree["num_leaves"]):
                model.set_leaf_output(index, leaf, float(leaf))
        return model


XGB, LGB = XGBoost(), LightGBM()
