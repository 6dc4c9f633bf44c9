"""Recovers the learning rate of each round of a trained model."""

import numpy as np

from ..core.ensemble import PRUNED_LEARNING_RATE, TreeEnsemble
from ..utils.validation import Array
from .serialization import STORED_PRUNED_RATE, STORED_UNIT_RATE, ModelFile

# The parameters that change the relation between a split's gain and its children's values.
_REGULARIZATION_PARAMS = (
    "lambda_l1",
    "lambda_l2",
    "max_delta_step",
    "path_smooth",
    "use_quantized_grad",
)
# Minimum relative difference of two children's values. The text has six digits; this keeps three.
_MIN_RELATIVE_DIFFERENCE = 2e-3
# Maximum relative error of an estimated rate, which allows for that rounding.
_RATE_TOLERANCE = 0.02


def recover_learning_rates(model_file: ModelFile, ensemble: TreeEnsemble) -> None:
    """Correct `ensemble.learning_rates` in place. A rate that cannot be recovered becomes NaN."""
    rates = ensemble.learning_rates
    # LightGBM sets the first tree's `shrinkage` to 1 when it adds the intercept to its leaves.
    if len(rates) and rates[0] == 1:
        rates[0] = _infer_first_rate(model_file, ensemble, rates[1:])
    rates[rates == STORED_UNIT_RATE] = 1
    rates[rates == STORED_PRUNED_RATE] = PRUNED_LEARNING_RATE


def _infer_first_rate(model_file: ModelFile, ensemble: TreeEnsemble, later_rates: Array) -> float:
    params = model_file.parameters
    configured_rate = float(params.get("learning_rate", "nan"))
    candidate: float = later_rates[0] if len(later_rates) else configured_rate
    is_regularized = any(float(params.get(name, 0)) for name in _REGULARIZATION_PARAMS)
    estimate = None
    if not is_regularized and model_file.constraints is None:
        estimate = _estimate_rate_from_gains(ensemble)
    if estimate is None:
        return candidate if np.allclose(later_rates, configured_rate, rtol=1e-5) else np.nan
    for rate in (candidate, 1.0):
        if abs(estimate / rate - 1) < _RATE_TOLERANCE:
            return rate
    return np.nan


def _estimate_rate_from_gains(ensemble: TreeEnsemble) -> float | None:
    """Estimate the first rate from the internal nodes, which leaf renewal and refit never change.

    For children with values v1 and v2 and weights w1 and w2, a split's gain is
    ((v1 - v2) / rate)² × w1 × w2 / (w1 + w2).
    """
    splits = ensemble.trees.get_tree(0)[0]
    children = splits["children"]
    # The splits whose children are both internal nodes.
    parents = np.flatnonzero((children < len(children)).all(axis=1))
    # Categorical splits have a penalty of their own, `cat_l2`.
    if splits["is_categorical"].any() or not len(parents):
        return None

    def parse_field(name: str) -> Array:
        return np.array(ensemble.serialized_trees[0][name].split(), float)

    values = parse_field("internal_value")[children[parents]]
    weights = parse_field("internal_weight")[children[parents]]
    gains = parse_field("split_gain")[parents]
    differences = np.abs(values[:, 0] - values[:, 1])
    is_precise = differences > _MIN_RELATIVE_DIFFERENCE * np.abs(values).max(axis=1)
    is_usable = is_precise & (gains > 0)
    if not is_usable.any():
        return None
    weight_factors = weights[is_usable].prod(axis=1) / weights[is_usable].sum(axis=1)
    return float(np.median(differences[is_usable] * np.sqrt(weight_factors / gains[is_usable])))
