"""One interface to each engine's native `train` and leafrefit's, with equivalent parameters."""

import itertools
from dataclasses import dataclass

import lightgbm
import numpy as np
import xgboost

import leafrefit
from leafrefit.objectives import MAE, Huber


class XGBoost:
    name, module = "xgboost", xgboost
    label = f"XGBoost {xgboost.__version__}"

    def create_matrix(self, rows, reference=None):
        return xgboost.DMatrix(rows.X, rows.y, weight=rows.weight, enable_categorical=True)

    def create_params(
        self,
        learning_rate=0.1,
        max_depth=6,
        min_leaf_row_count=None,
        thread_count=None,
        **extra_params,
    ):
        params = {
            "eta": learning_rate,
            "max_depth": max_depth,
            "min_child_weight": min_leaf_row_count,
            "nthread": thread_count,
        }
        return {name: value for name, value in params.items() if value is not None} | extra_params

    def get_native_objective(self, loss):
        if loss is None:
            return {"objective": "reg:squarederror"}
        if isinstance(loss, MAE):
            return {"objective": "reg:absoluteerror"}
        if isinstance(loss, Huber):
            return {"objective": "reg:pseudohubererror", "huber_slope": loss.delta or 1.0}
        return {"objective": "reg:quantileerror", "quantile_alpha": np.array(loss.levels)}

    def run_training(
        self, train, params, matrix, round_count, valid=None, early_stopping_rounds=None, **options
    ):
        if train is xgboost.train and callable(params["objective"]):
            params = dict(params)
            options["obj"] = params.pop("objective")
        options |= {"evals": [(valid, "valid")] if valid else [], "verbose_eval": False}
        model = train(
            params, matrix, round_count, early_stopping_rounds=early_stopping_rounds, **options
        )
        return model[: model.best_iteration + 1] if early_stopping_rounds else model

    def predict(self, model, X, round_count=0):
        matrix = xgboost.DMatrix(X, enable_categorical=True)
        return model.predict(matrix, iteration_range=(0, round_count))

    def predict_staged(self, model, X, round_count, round_step):
        """Yield the predictions after every `round_step` rounds."""
        matrix = xgboost.DMatrix(X, enable_categorical=True)
        for first_round in range(0, round_count, round_step):
            margin = model.predict(matrix, iteration_range=(first_round, first_round + round_step))
            matrix.set_base_margin(margin)
            yield margin


class LightGBM:
    name, module = "lightgbm", lightgbm
    label = f"LightGBM {lightgbm.__version__}"

    def create_matrix(self, rows, reference=None):
        settings = {"params": {"verbose": -1, "feature_pre_filter": False}, "free_raw_data": False}
        return lightgbm.Dataset(rows.X, rows.y, reference, rows.weight, **settings).construct()

    def create_params(
        self,
        learning_rate=0.1,
        max_depth=None,
        min_leaf_row_count=None,
        thread_count=None,
        **extra_params,
    ):
        params = {
            "learning_rate": learning_rate,
            "min_data_in_leaf": min_leaf_row_count,
            "num_threads": thread_count,
        }
        params |= {"max_depth": max_depth, "num_leaves": max_depth and 2**max_depth, "verbose": -1}
        return {name: value for name, value in params.items() if value is not None} | extra_params

    def get_native_objective(self, loss):
        if loss is None:
            return {"objective": "regression"}
        if isinstance(loss, MAE):
            return {"objective": "l1"}
        if isinstance(loss, Huber):
            return {"objective": "huber", "alpha": loss.delta or 1.0}
        return {"objective": "quantile", "alpha": loss.alpha}

    def run_training(
        self, train, params, matrix, round_count, valid=None, early_stopping_rounds=None, **options
    ):
        params = params | {"early_stopping_round": early_stopping_rounds or 0}
        return train(params, matrix, round_count, valid_sets=[valid] if valid else None, **options)

    def predict(self, model, X, round_count=0):
        return model.predict(X, num_iteration=round_count or None)

    def predict_staged(self, model, X, round_count, round_step):
        increments = (
            model.predict(X, first_round, round_step)
            for first_round in range(0, round_count, round_step)
        )
        return itertools.accumulate(increments)


XGB, LGB = ENGINES = XGBoost(), LightGBM()


@dataclass
class Problem:
    """Training rows, and any validation rows, as one engine's matrices."""

    engine: object
    rows: object
    valid: object = None

    def __post_init__(self):
        self.matrix = self.engine.create_matrix(self.rows)
        self.valid_matrix = self.valid and self.engine.create_matrix(self.valid, self.matrix)

    def train_native(self, loss, round_count, early_stopping_rounds=None, **settings):
        """Train with the engine's native objective for `loss`, or squared error if it is None."""
        params = self.engine.get_native_objective(loss) | self.engine.create_params(**settings)
        return self._train(self.engine.module.train, params, round_count, early_stopping_rounds)

    def train_custom_objective(
        self, objective, round_count, early_stopping_rounds=None, **settings
    ):
        """Pass `objective` to the engine's native `train` as a custom objective."""
        params = self.engine.create_params(**settings) | {"objective": objective}
        return self._train(self.engine.module.train, params, round_count, early_stopping_rounds)

    def train_leafrefit(
        self,
        loss,
        round_count,
        early_stopping_rounds=None,
        grow_fraction=1.0,
        loss_data=None,
        **settings,
    ):
        params = self.engine.create_params(**settings) | {"objective": loss}
        train = getattr(leafrefit, self.engine.name).train
        options = {"grow_fraction": grow_fraction, "loss_data": loss_data}
        return self._train(train, params, round_count, early_stopping_rounds, **options)

    def refit(self, model, loss, **options):
        rows = self.rows
        return leafrefit.refit(model, rows.X, rows.y, loss, sample_weight=rows.weight, **options)

    def compute_loss(self, model, loss, test, round_count=0):
        return test.compute_loss(loss, self.engine.predict(model, test.X, round_count))

    def _train(self, train, params, round_count, early_stopping_rounds, **options):
        valid = self.valid_matrix
        return self.engine.run_training(
            train, params, self.matrix, round_count, valid, early_stopping_rounds, **options
        )
