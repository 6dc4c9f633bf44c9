import numpy as np
import pytest

from leafrefit.core.solvers.joint_ridge import LeafDesign, RidgeProblem

LEAF_COUNT = 5


def create_design(row_count, tree_indices, thread_count=1):
    """Return a `LeafDesign` and the same design as a dense matrix."""
    leaf_indices = np.random.default_rng(0).integers(0, LEAF_COUNT, (12, row_count), np.uint8)
    matrix = np.hstack([np.eye(LEAF_COUNT)[leaf_indices[tree]] for tree in tree_indices])
    return LeafDesign(leaf_indices, np.array(tree_indices), LEAF_COUNT, thread_count), matrix


@pytest.mark.parametrize(("row_count", "tree_count"), [(1, 1), (50, 4), (5000, 7), (90_001, 11)])
def test_products_match_dense_matrix(row_count, tree_count):
    rng = np.random.default_rng(1)
    design, matrix = create_design(row_count, rng.permutation(12)[:tree_count], thread_count=2)
    values, terms = rng.normal(size=(tree_count, LEAF_COUNT)), rng.normal(size=row_count)
    np.testing.assert_allclose(design.sum_by_row(values), matrix @ values.ravel(), atol=1e-12)
    np.testing.assert_allclose(design.sum_by_leaf(terms).ravel(), terms @ matrix, atol=1e-9)


def test_solution_matches_normal_equations():
    rng = np.random.default_rng(2)
    design, matrix = create_design(400, [3, 0, 7, 9, 4, 1])
    target = matrix @ rng.normal(size=matrix.shape[1]) + rng.normal(size=400)
    weight, penalties = rng.uniform(0.5, 2, 400), rng.uniform(1, 3, (6, LEAF_COUNT))
    diagonal = design.sum_by_leaf(weight) + penalties
    values = RidgeProblem(design, target, weight, penalties, diagonal).solve(0 * penalties, 100)
    normal_matrix = matrix.T * weight @ matrix + np.diag(penalties.ravel())
    expected = np.linalg.solve(normal_matrix, matrix.T @ (weight * target))
    # The solver stops on the objective, in which a constant moved between trees hardly counts.
    np.testing.assert_allclose(matrix @ values.ravel(), matrix @ expected, atol=0.01)
