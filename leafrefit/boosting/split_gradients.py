"""The gradients that the engine grows each tree on. They determine the splits, not the leaves.

docs/benchmarks.md has an ablation of each technique.
"""

import numpy as np

from ..core.ensemble import TreeEnsemble
from ..core.leaf_updater import LeafUpdater
from ..objectives.gradient_smoothing import ResidualBatch, ResidualSample, mix_clipped_residuals
from ..objectives.links import IDENTITY
from ..utils.validation import Array
from .auxiliary_median import AuxiliaryMedianModel
from .subsampling import GradientBiasCorrector, RowSubsample

# Correlation of gradient and prediction from which clipped residuals are mixed into the gradient.
# Below it, the sign of the residual finds better splits than its value.
_MIN_MIXING_CORRELATION = 0.3
# Absolute mean sign of the residuals above which the gradient is almost constant, so that no split
# has a gain.
_MAX_ABS_MEAN_SIGN = 0.995
# Minimum row count for bias correction without subsampling. Smaller data sets overfit before the
# bias of the smoothed gradient limits the fit.
_MIN_BIAS_CORRECTION_ROW_COUNT = 50_000
# Maximum fraction of the rows in the central part of the smoothing interval. A larger bandwidth is
# more informative once its bias is corrected, but attenuates the residuals of small series.
_MAX_CENTRAL_FRACTION = 0.27
# Half-width of that central part in residual scales, small enough to measure the density there.
_CENTRAL_HALF_WIDTH = 1 / 8
# Maximum factor on the bandwidth, which bounds the bias that must be corrected.
_MAX_BANDWIDTH_FACTOR = 4.0
# Rounds between underfit checks once one has been negative, since underfit then rarely returns.
_UNDERFIT_CHECK_INTERVAL = 8
# Rounds between bias updates without subsampling, where the bias accumulates slowly.
_BIAS_UPDATE_INTERVAL = 3


class SplitGradients:
    """Computes each tree's gradient and Hessian from the margins of `updater`.

    For each tree, call `compute_tree_gradients`, solve the leaves, and call `update_after_tree`.
    """

    def __init__(self, updater: LeafUpdater, subsample_indices: list[Array] | None) -> None:
        self._updater = updater
        targets = updater.targets
        if subsample_indices:
            self._subsamples = [RowSubsample(targets, indices) for indices in subsample_indices]
        else:
            self._subsamples = [RowSubsample(targets, None)]
        loss_specs = updater.solver.loss_specs
        outputs = range(len(loss_specs))
        self._is_underfit = [True] * len(loss_specs)
        tie_discounts = [_compute_tie_discount(updater, output) for output in outputs]

        loss_spec = loss_specs[0]
        is_adaptive = loss_spec.loss.adaptive
        is_single_tail = len(loss_specs) == 1 and loss_spec.has_coverage and loss_spec.level != 0.5
        self._median_model: AuxiliaryMedianModel | None = None
        if is_single_tail and is_adaptive and tie_discounts[0]:
            self._median_model = AuxiliaryMedianModel(updater, loss_spec.level, tie_discounts[0])

        corrected_outputs: list[int] = []
        if subsample_indices:
            corrected_outputs = list(outputs)
        elif targets.positive_weight_count >= _MIN_BIAS_CORRECTION_ROW_COUNT and is_adaptive:
            corrected_outputs = [output for output in outputs if tie_discounts[output]]
        self._bias_correctors = {
            (subsample, output): GradientBiasCorrector(subsample)
            for subsample in self._subsamples
            for output in corrected_outputs
        }
        self._median_bias_correctors: dict[RowSubsample, GradientBiasCorrector] = {}
        if self._median_model and corrected_outputs:
            self._median_bias_correctors = {
                subsample: GradientBiasCorrector(subsample) for subsample in self._subsamples
            }

    def add_initial_ensemble(self, ensemble: TreeEnsemble, learning_rate: float) -> None:
        """Add the ensemble that training continues to the updater's margins."""
        self._updater.add_ensemble(ensemble)
        if self._median_model and ensemble.round_count:
            self._median_model.fit_initial_ensemble(ensemble, learning_rate)

    def compute_tree_gradients(self, round_index: int, outputs: Array) -> tuple[int, Array, Array]:
        """Return the subsample index, gradient and Hessian for the tree that `outputs` share."""
        updater = self._updater
        subsample_index, output = self._select_subsample_and_output(round_index, outputs)
        subsample = self._subsamples[subsample_index]
        weight = subsample.weight
        margin = subsample.take_rows(updater.margins[output])
        checks_underfit = self._is_underfit[output] or round_index % _UNDERFIT_CHECK_INTERVAL == 0
        gradient, self._is_underfit[output] = self._compute_gradient(
            subsample, output, margin, checks_underfit
        )
        del margin  # A subsample's copy would otherwise add to the peak memory.
        if bias_corrector := self._bias_correctors.get((subsample, output)):
            bias_corrector.subtract_bias(gradient)
        if self._median_model:
            median_gradient = self._median_model.compute_gradient(
                subsample.take_rows(self._median_model.residual), weight
            )
            if bias_corrector:
                self._median_bias_correctors[subsample].subtract_bias(median_gradient)
            gradient = gradient + median_gradient
        if weight is not None:
            gradient = gradient * weight
        # Under an L2 penalty, a gradient with a non-zero mean lowers the gain of every split.
        if updater.solver.loss_specs[output].loss.adaptive:
            mean = np.float32(updater.targets.compute_sum(gradient) / (subsample.weight_sum or 1))
            gradient -= mean if weight is None else mean * weight
        return subsample_index, gradient, subsample.hessian

    def update_after_tree(self, round_index: int, tree: TreeEnsemble) -> None:
        """Update the median model and the bias estimates from the tree that was just solved."""
        updater = self._updater
        subsample_index, output = self._select_subsample_and_output(
            round_index, tree.output_indices
        )
        subsample = self._subsamples[subsample_index]
        learning_rate = tree.learning_rates[0]
        leaf_count = len(tree.trees.splits) + 1
        leaf_medians = np.empty(0)
        if self._median_model:
            leaf_medians = self._median_model.fit_last_tree(leaf_count, learning_rate)

        bias_corrector = self._bias_correctors.get((subsample, output))
        if bias_corrector is None or self._is_underfit[output] or not learning_rate:
            return
        if subsample.row_indices is None and round_index % _BIAS_UPDATE_INTERVAL:
            return
        leaf_indices = subsample.take_rows(updater.router.leaf_indices)
        leaf_values = tree.values.reshape(-1, leaf_count)[output - tree.output_indices[0]]
        # These steps complete the leaf values to those of a learning rate of 1.
        remaining_steps = leaf_values * (1 / learning_rate - 1)
        exact_margin = subsample.take_rows_with_steps(
            updater.margins[output], leaf_indices, remaining_steps
        )
        exact_gradient, _ = self._compute_gradient(
            subsample, output, exact_margin, checks_underfit=False
        )
        del exact_margin
        bias_corrector.update_bias(exact_gradient, leaf_indices, leaf_count)
        if self._median_model:
            exact_residual = subsample.take_rows_with_steps(
                self._median_model.residual, leaf_indices, (learning_rate - 1) * leaf_medians
            )
            exact_gradient = self._median_model.compute_gradient(exact_residual, subsample.weight)
            median_corrector = self._median_bias_correctors[subsample]
            median_corrector.update_bias(exact_gradient, leaf_indices, leaf_count)

    def _select_subsample_and_output(self, round_index: int, outputs: Array) -> tuple[int, int]:
        """Return the index of a round's subsample, and the output that supplies its gradient."""
        # The golden-ratio sequence distributes any range of rounds evenly over the outputs.
        fraction = (0.5 + round_index * (5**0.5 - 1) / 2) % 1
        output = int(outputs[int(fraction * len(outputs))])
        return round_index % len(self._subsamples), output

    def _compute_gradient(
        self, subsample: RowSubsample, output: int, margin: Array, checks_underfit: bool
    ) -> tuple[Array, bool]:
        """Return the gradient at a subsample's `margin`, and whether underfit was detected."""
        loss_spec = self._updater.solver.loss_specs[output]
        y = subsample.take_targets(self._updater.solver.y[output])
        prediction = loss_spec.link.to_prediction(margin)
        if not loss_spec.loss.adaptive:
            gradient = loss_spec.compute_gradient(y, prediction.copy(), subsample.loss_data)
            return gradient.astype(np.float32), False

        def sample_residuals(prediction: Array) -> tuple[ResidualBatch, ResidualSample]:
            residual = loss_spec.link.compute_residual(y, prediction)
            batch = ResidualBatch(y, prediction, residual, subsample.loss_data)
            return batch, self._updater.targets.create_sample(batch, subsample.weight)

        batch, sample = sample_residuals(prediction)
        is_underfit = False
        if checks_underfit:
            is_underfit = abs(sample.compute_mean(np.sign(sample.residual))) > _MAX_ABS_MEAN_SIGN
        # If all residuals have one sign, as after a poor base_score, the predictions are recentred.
        is_identity = loss_spec.link == IDENTITY
        optimal_offset = 0.0
        if is_underfit and is_identity:
            optimal_offset = loss_spec.compute_optimal_offset(sample)
        elif is_underfit and (target_mean := sample.compute_mean(sample.y)):
            factor = target_mean / sample.compute_mean(sample.prediction)
            batch, sample = sample_residuals(prediction * factor)

        if (subsample, output) in self._bias_correctors:
            sample.bandwidth_multiplier = _compute_bandwidth_factor(sample, optimal_offset)
        gradient, step = loss_spec.compute_split_gradient(batch, sample, optimal_offset)
        gradient = gradient.astype(np.float32, copy=False)
        may_mix_residuals = checks_underfit and is_identity and not self._median_model
        if may_mix_residuals and isinstance(step, float) and step:
            is_underfit |= mix_clipped_residuals(
                gradient, batch.residual, sample, step, _MIN_MIXING_CORRELATION
            )
        return gradient, is_underfit


def _compute_bandwidth_factor(sample: ResidualSample, optimal_offset: float) -> float:
    """Return the factor on the bandwidth for a gradient whose bias is corrected."""
    half_width = sample.compute_scale(optimal_offset) * _CENTRAL_HALF_WIDTH
    central_fraction = sample.compute_mean(np.abs(sample.residual - optimal_offset) <= half_width)
    factor = _MAX_CENTRAL_FRACTION / (central_fraction + 1e-9)
    return min(max(factor, 1), _MAX_BANDWIDTH_FACTOR)


def _compute_tie_discount(updater: LeafUpdater, output: int) -> float:
    """Return max(1 − tied fraction / tail probability, 0) for a quantile, and otherwise 1.

    The ties are the targets at the bound of y on the quantile's side, such as zeros. If they fill
    the tail, most leaf quantiles equal that bound. Splits from any other gradient then only
    transfer other rows' steps to the tied rows, which moves their predictions past the bound.
    """
    loss_spec = updater.solver.loss_specs[output]
    if not loss_spec.has_coverage:
        return 1.0
    _, tied_fraction = updater.targets.find_tied_bound(updater.solver.y[output], loss_spec.level)
    return max(1 - tied_fraction / min(loss_spec.level, 1 - loss_spec.level), 0.0)
