"""A slow, plain refit that shares no code with the package beyond each loss's two methods."""

from fractions import Fraction

import numpy as np

from leafrefit.objectives import MAE, MAPE, Quantile


def compute_weighted_quantile(values, weights, level):
    """The midpoint of the pinball loss's minimisers, in exact arithmetic."""
    pairs = sorted(
        (v, Fraction(float(w)).limit_denominator(10**12))
        for v, w in zip(values, weights, strict=True)
        if w > 0
    )
    target = Fraction(str(level)) * sum(weight for _, weight in pairs)
    reached = 0
    for index, (value, weight) in enumerate(pairs):
        reached += weight
        if reached >= target:
            return value if reached > target else (value + pairs[index + 1][0]) / 2
    raise AssertionError("no weight")


def find_minimiser(loss, y, prediction, weights):
    residual = y - prediction
    if isinstance(loss, MAPE):
        return compute_weighted_quantile(
            residual, weights / np.maximum(abs(y), loss.floor or 0), 0.5
        )
    if isinstance(loss, MAE | Quantile):
        return compute_weighted_quantile(residual, weights, getattr(loss, "alpha", 0.5))
    ends = []
    for margin in (-1e-11, 1e-11):
        low, high = residual.min() - 1, residual.max() + 1
        for _ in range(60):
            middle = (low + high) / 2
            terms = weights * loss.gradient(y, prediction + middle)
            low, high = (low, middle) if terms.sum() > margin * abs(terms).sum() else (middle, high)
        ends.append(low)
    return sum(ends) / 2


def compute_reference_predictions(leaves, y, loss, rates, weights=None, margin=None):
    """Training predictions after an exact refit, from the engine's own `pred_leaf`."""
    weights = np.ones(len(y)) if weights is None else weights
    if margin is None:
        prediction = np.full(len(y), find_minimiser(loss, y, 0 * y, weights))
    else:
        prediction = margin.astype(float)
    for column, rate in zip(leaves.T, np.broadcast_to(rates, leaves.shape[1]), strict=True):
        for leaf in np.unique(column):
            rows = column == leaf
            prediction[rows] += rate * find_minimiser(
                loss, y[rows], prediction[rows], weights[rows]
            )
    return prediction
