import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import leafrefit
from leafrefit import plot
from leafrefit.inference.distribution import Distribution
from leafrefit.objectives import Quantile
from tests.helpers.samples import generate_regression_data


@pytest.fixture(autouse=True)
def _draw_and_close_figures():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()  # bad mathematics in a label would raise here
    pyplot.close("all")


def test_coverage_plots_what_was_observed():
    y = np.arange(10.0)
    ax = plot.coverage(y, np.tile([2.5, 7.0], (10, 1)), Quantile([0.2, 0.8]))
    np.testing.assert_allclose(
        ax.containers[0][0].get_xydata().astype(float), [[0.2, 0.3], [0.8, 0.75]]
    )


def test_coverage_has_line_for_each_group():
    ax = plot.coverage([1, 2, 3, 4], [2.5] * 4, 0.5, by=["_a", "_a", "$b^$", "$b^$"])
    assert [float(bars[0].get_ydata()[0]) for bars in ax.containers] == [0, 1]
    assert len(ax.get_legend().texts) == 3


def test_intervals_are_sorted_by_x_and_names_are_literal_text():
    x, y = pd.Series([3, 1, 2], name=r"$\bad{$"), pd.Series([1.0, 2, 3], name="cost in $ and $")
    ax = plot.bands(x, [[0, 30, 40], [0, 10, 40], [0, 20, 40]], [0.1, 0.5, 0.9], y=y)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[1, 10], [2, 20], [3, 30]])
    assert [text.get_text() for text in ax.get_legend().texts] == ["10% to 90%", "50%", "observed"]
    with pytest.raises(ValueError, match="2 columns for 3 levels"):
        plot.bands(x, np.ones((3, 2)), [0.1, 0.5, 0.9])


def test_learning_curves_list_every_metric():
    ax = plot.learning_curves({"_train": {"mae": [3, 2]}, r"$\valid$": {"mae": [4, 3]}})
    assert [list(line.get_ydata()) for line in ax.lines] == [[3, 2], [4, 3]]
    assert len(ax.get_legend().texts) == 2
    with pytest.raises(ValueError, match="evaluation set"):
        plot.learning_curves({})


def test_distribution_is_drawn_through_its_levels():
    predicted = Distribution([0.1, 0.5, 0.9], [[0, 1, 4], [2, 3, 5]])
    (line,) = plot.distribution(predicted, [1]).lines
    assert np.interp([2, 3, 5], *line.get_data()) == pytest.approx([0.9, 0.5, 0.1])


def test_leaf_audit_draws_each_non_empty_leaf_once(engine):
    X, y = generate_regression_data()
    model = leafrefit.refit(engine.train_native(X, y, depth=6), X, y, "mae")
    audit = leafrefit.audit_leaves(model, X, y)
    points = [collection.get_offsets() for collection in plot.leaf_audit(audit).collections]
    assert sum(map(len, points)) == len(audit.is_exact)
    assert len(points[0]) == 0 < len(points[1])
    np.testing.assert_array_equal(points[2][:, 1], audit.columns["stored_value"][audit.is_exact])
