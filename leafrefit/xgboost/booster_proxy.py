"""The Booster that XGBoost's training loop and its callbacks receive during training."""

import ctypes
from collections.abc import Callable, Sequence
from typing import SupportsIndex

import xgboost

from ..boosting.loop import BoostingLoop, unpack_with_loss_data
from ..utils.validation import Array
from .metrics import compute_predictions
from .params import ParamsLike, normalize_params
from .trainer import XGBoostTrainer

type CustomMetric = Callable[[Array, xgboost.DMatrix], tuple[str, float] | list[tuple[str, float]]]

# The parameters that are read once, before the first round.
_IMMUTABLE_PARAMS = (
    "objective",
    "base_score",
    "monotone_constraints",
    "eval_metric",
    "quantile_alpha",
)


class BoosterProxy(xgboost.Booster):
    """Forwards the usual calls to a `BoostingLoop`, and writes a model only if `handle` is read."""

    def __init__(
        self,
        trainer: XGBoostTrainer,
        eval_matrices: Sequence[xgboost.DMatrix],
        round_count: int,
        grow_fraction: float,
        loss_data: object,
    ) -> None:
        self._trainer = trainer
        training_set = unpack_with_loss_data(trainer, trainer.dtrain, loss_data, True)
        self.loop = BoostingLoop(trainer, *training_set, round_count, grow_fraction)
        # The margin accumulator and the scorer of each evaluation set, by the id of its DMatrix.
        self._evaluators = {}
        for dmatrix in eval_matrices:
            if dmatrix is trainer.dtrain:
                eval_set = training_set
            else:
                eval_set = unpack_with_loss_data(trainer, dmatrix, loss_data, False)
            self._evaluators[id(dmatrix)] = self.loop.add_eval_set(*eval_set)

    @property
    def handle(self) -> ctypes.c_void_p | None:  # type: ignore[override]
        booster: xgboost.Booster = self.loop.get_booster()
        booster.set_attr(**self._trainer.attributes)
        return booster.handle

    def __del__(self) -> None:
        """Free nothing: the written Booster owns the handle."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """Pickle as an ordinary Booster."""
        return object.__new__, (xgboost.Booster,), self.__getstate__()

    def __getstate__(self) -> dict[str, object]:
        return self._trainer.write_booster(self.loop.ensemble).__getstate__()

    def num_boosted_rounds(self) -> int:
        return self.loop.round_count

    def update(self, *args: object, **kwargs: object) -> None:
        self.loop.add_round()

    def attr(self, key: str) -> str | None:
        return self._trainer.attributes.get(key)

    def set_attr(self, **attributes: object) -> None:
        for name, value in attributes.items():
            self._trainer.attributes[name] = None if value is None else str(value)

    def set_param(self, params: ParamsLike | str, value: object = None) -> None:
        changes = normalize_params({params: value} if isinstance(params, str) else params)
        for name, new_value in changes.items():
            if name in _IMMUTABLE_PARAMS:
                raise ValueError(f"{name} cannot change during training; got {new_value!r}")
        self._trainer.update_params(changes)

    def eval_set(
        self,
        evals: Sequence[tuple[xgboost.DMatrix, str]],
        iteration: int = 0,
        feval: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> str:
        if any(id(dmatrix) not in self._evaluators for dmatrix, _ in evals):
            return super().eval_set(evals, iteration, feval, output_margin)
        loss_specs = self.loop.updater.solver.loss_specs
        built_in_scores: dict[str, float] = {}
        custom_scores: dict[str, float] = {}
        for dmatrix, set_name in evals:
            accumulator, compute_metrics = self._evaluators[id(dmatrix)]
            for metric_name, score in compute_metrics().items():
                built_in_scores[f"{set_name}-{metric_name}"] = score
            if feval is None:
                continue
            result = feval(compute_predictions(accumulator, loss_specs), dmatrix)
            for metric_name, score in result if isinstance(result, list) else [result]:
                # Early stopping uses the last metric, so a custom one goes last on a name conflict.
                built_in_scores.pop(f"{set_name}-{metric_name}", None)
                custom_scores[f"{set_name}-{metric_name}"] = score
        self.loop.updater.targets.collective.synchronize_workers()
        scores = built_in_scores | custom_scores
        entries = [f"{name}:{float(score)!r}" for name, score in scores.items()]
        return "\t".join([f"[{iteration}]", *entries])
