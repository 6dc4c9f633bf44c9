"""The Booster that callbacks receive, and that `keep_training_booster=True` returns."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self, SupportsIndex

import lightgbm
from lightgbm.basic import EvalResult

from ..boosting.loop import BoostingLoop, unpack_with_loss_data
from ..core.leaf_updater import MarginAccumulator
from ..interfaces.trainer import ComputeMetrics
from . import compat
from .serialization import check_storable
from .trainer import LightGBMTrainer

# LightGBM's `feval`: it returns (name, value, is_higher_better), or a list of such tuples.
type CustomMetric = Callable[..., Any]
type CustomMetrics = CustomMetric | Sequence[CustomMetric] | None


class BoosterProxy(lightgbm.Booster):
    """Trains and evaluates with exact leaves, and serialises the model only on demand."""

    def __init__(
        self, trainer: LightGBMTrainer, round_count: int, grow_fraction: float, loss_data: object
    ) -> None:
        check_storable(trainer.settings.loss.get_loss_specs())
        self._trainer = trainer
        self._loss_data = loss_data
        self._training_data = unpack_with_loss_data(trainer, trainer.train_set, loss_data, True)
        self.loop = BoostingLoop(trainer, *self._training_data, round_count, grow_fraction)
        self._evaluators: dict[int, tuple[MarginAccumulator, ComputeMetrics]] = {}
        # Early stopping reads this name every round, which must not reach `__getattr__`.
        self.set_train_data_name("training")
        self.params = trainer.params
        self.train_set = trainer.train_set
        self.valid_sets = []
        self.name_valid_sets = []
        self.best_iteration = 0
        self.best_score = {}

    def __getattr__(self, name: str) -> object:
        """Read the handle, and every other missing attribute, from the serialised Booster."""
        if name.startswith("__") or name == "loop":
            raise AttributeError(name)
        return getattr(self.loop.get_booster(), name)

    def __del__(self) -> None:
        """Free nothing: the serialised Booster owns the handle."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """Pickle as an ordinary Booster."""
        booster = self._trainer.write_booster(self.loop.ensemble)
        self.copy_best_results_to(booster)
        return object.__new__, (lightgbm.Booster,), booster.__getstate__()

    def copy_best_results_to(self, booster: lightgbm.Booster) -> None:
        booster.best_iteration = self.best_iteration
        booster.best_score = copy.deepcopy(self.best_score)

    def current_iteration(self) -> int:
        return self.loop.round_count

    def update(self, train_set: lightgbm.Dataset | None = None, fobj: object = None) -> bool:
        if fobj is not None or train_set not in (None, self.train_set):
            raise ValueError(
                "this Booster keeps the loss and the data that `train` was given, so fobj and "
                f"train_set must be None; got fobj={fobj!r} and train_set={train_set!r}"
            )
        self.loop.add_round()
        return False

    def rollback_one_iter(self) -> NoReturn:
        raise ValueError("rollback_one_iter is not supported with exact leaves")

    def set_leaf_output(self, tree_id: int, leaf_id: int, value: float) -> NoReturn:
        raise ValueError("set_leaf_output is not supported while leafrefit sets the leaves")

    def model_from_string(self, *_: object, **__: object) -> NoReturn:
        raise ValueError("model_from_string is not supported on a training Booster: copy it first")

    def reset_parameter(self, params: Mapping[str, object]) -> Self:
        self._trainer.update_params(params)
        return self

    def add_valid(self, data: lightgbm.Dataset, name: str) -> Self:
        self._get_or_create_evaluator(data)
        self.valid_sets.append(data)
        self.name_valid_sets.append(name)
        return self

    def add_valid_sets(
        self, datasets: list[lightgbm.Dataset], names: list[str] | str | None
    ) -> None:
        """Add and name evaluation sets as `lightgbm.train` does."""
        names = [names] if isinstance(names, str) else list(names or [])
        for index, dataset in enumerate(datasets):
            has_name = index < len(names)
            if dataset is not self.train_set:
                self.add_valid(dataset, names[index] if has_name else f"valid_{index}")
            elif has_name:
                self.set_train_data_name(names[index])

    def _get_or_create_evaluator(
        self, dataset: lightgbm.Dataset
    ) -> tuple[MarginAccumulator, ComputeMetrics]:
        if id(dataset) not in self._evaluators:
            if dataset is self.train_set:
                unpacked = self._training_data
            else:
                unpacked = unpack_with_loss_data(self._trainer, dataset, self._loss_data, False)
            self._evaluators[id(dataset)] = self.loop.add_eval_set(*unpacked)
        return self._evaluators[id(dataset)]

    def eval(
        self, data: lightgbm.Dataset, name: str, feval: CustomMetrics = None
    ) -> list[EvalResult]:
        if data is not self.train_set and data not in self.valid_sets:
            self.add_valid(data, name)
        accumulator, compute_metrics = self._get_or_create_evaluator(data)
        results = {
            metric_name: EvalResult(name, metric_name, value, metric_name == "r2")
            for metric_name, value in compute_metrics().items()
        }
        custom_metrics = [feval] if callable(feval) else filter(None, feval or [])
        for custom_metric in custom_metrics:
            returned = custom_metric(accumulator.compute_predictions(self.loop.link), data)
            entries = returned if isinstance(returned, list) else [returned]
            for metric_name, value, is_higher_better, *_ in entries:
                results[metric_name] = EvalResult(name, metric_name, value, is_higher_better)
        return list(results.values())

    def eval_train(self, feval: CustomMetrics = None) -> list[EvalResult]:
        return self.eval(self.train_set, compat.get_train_data_name(self), feval)

    def eval_valid(self, feval: CustomMetrics = None) -> list[EvalResult]:
        named_sets = zip(self.valid_sets, self.name_valid_sets, strict=True)
        return [result for data, name in named_sets for result in self.eval(data, name, feval)]
