"""Gradients and Hessians for an engine's native trainer, whose leaves are means of the gradient."""

import numpy as np

from ..utils.collective import Collective
from ..utils.validation import Array, broadcast_to_outputs, normalize_weights
from .gradient_smoothing import ResidualBatch, ResidualSample, mix_clipped_residuals
from .loss_specs import LossSpec, broadcast_loss_specs

# Maximum of abs(optimal offset) / mean absolute deviation of y. Above it, the offset dominates
# the split gains.
_MAX_RELATIVE_OFFSET = 1000
# Correlation above which clipped residuals are mixed into the gradient. It is lower than in
# leafrefit's boosting loop, because mean leaves converge more slowly than exact leaves.
_MIN_MIXING_CORRELATION = 0.1


def compute_derivatives(
    loss_specs: list[LossSpec],
    y: Array,
    prediction: Array,
    weight: Array | None,
    collective: Collective,
    min_split_gain: float,
) -> tuple[Array, Array]:
    """Return the weighted gradient, and the normalised weights as a surrogate Hessian."""
    if weight is not None:
        weight = normalize_weights(weight, collective).astype(np.float32, copy=False)
    hessian = np.ones(len(y), np.float32) if weight is None else weight
    output_count = 1 if prediction.ndim == 1 else prediction.shape[1]
    gradients = []
    for loss_spec, output_y, output_prediction in zip(
        broadcast_loss_specs(loss_specs, output_count),
        broadcast_to_outputs(y, output_count, "y"),
        broadcast_to_outputs(prediction, output_count, "prediction"),
        strict=True,
    ):
        if loss_spec.loss.adaptive:
            batch = ResidualBatch(output_y, output_prediction, output_y - output_prediction, {})
            gradient = _compute_adaptive_gradient(
                loss_spec, batch, weight, collective, min_split_gain
            )
        else:
            gradient = loss_spec.compute_gradient(output_y, output_prediction, {})
        gradients.append(gradient if weight is None else gradient * weight)
    if output_count == 1:
        return gradients[0], hessian
    return np.column_stack(gradients), np.column_stack([hessian] * output_count)


def _compute_adaptive_gradient(
    loss_spec: LossSpec,
    batch: ResidualBatch,
    weight: Array | None,
    collective: Collective,
    min_split_gain: float,
) -> Array:
    """Return a smoothed gradient in the units of y, so that its negative mean is a leaf value."""
    sample = ResidualSample(batch, weight, collective)
    optimal_offset = loss_spec.compute_optimal_offset(sample)
    gradient, step = loss_spec.compute_split_gradient(batch, sample, optimal_offset)
    gradient *= step
    mix_clipped_residuals(gradient, batch.residual, sample, 1.0, _MIN_MIXING_CORRELATION)
    local_sum = (gradient if weight is None else gradient * weight).sum()
    gradient_sum, row_count = collective.sum(np.array([local_sum, len(gradient)], float))
    _check_target_scale(sample, optimal_offset, min_split_gain / row_count)
    # Centre the gradient so that the tree's mean prediction equals the optimal offset.
    gradient -= optimal_offset + float(gradient_sum / row_count)
    return gradient


def _check_target_scale(
    sample: ResidualSample, optimal_offset: float, min_gain_per_row: float
) -> None:
    """Raise if y is not constant, but varies too little for the engine to find splits."""
    median = sample.compute_quantile(sample.y, 0.5)
    if sample.compute_mean(sample.y != median) == 0:
        return
    target_scale = sample.compute_mean(np.abs(sample.y - sample.compute_mean(sample.y)))
    if target_scale**2 < min_gain_per_row:
        raise ValueError(
            f"y must have a mean absolute deviation of at least {min_gain_per_row**0.5:.2g} for "
            f"the engine to split; got {target_scale:.2g}: rescale y, or use "
            "leafrefit.xgboost.train or leafrefit.lightgbm.train"
        )
    if abs(optimal_offset) > _MAX_RELATIVE_OFFSET * target_scale:
        raise ValueError(
            f"a native trainer requires predictions within {_MAX_RELATIVE_OFFSET} mean absolute "
            f"deviations of y; got an offset of {optimal_offset:.3g} and a deviation of "
            f"{target_scale:.2g}. Set base_score=leafrefit.intercept(y, loss) (in LightGBM, "
            "init_score), or use leafrefit.xgboost.train or leafrefit.lightgbm.train"
        )
