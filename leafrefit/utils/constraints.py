"""Parsing of `monotone_constraints` from a string, a mapping or a sequence."""

from collections.abc import Mapping

import numpy as np

from .validation import Array


def as_constraints(
    constraints: object,
    feature_names: list[str] | None,
    feature_count: int,
    allow_padding: bool = False,
) -> Array | None:
    """Return -1, 0 or 1 for each feature, or None if no feature is constrained.

    With `allow_padding`, a sequence shorter than `feature_count` is padded with zeros.
    """
    if constraints is None:
        return None
    if isinstance(constraints, str):
        constraints = [int(sign) for sign in constraints.strip("()[] ").split(",") if sign.strip()]
    if isinstance(constraints, Mapping):
        constraints = _expand_mapping(constraints, feature_names or [], feature_count)
    signs = np.asarray(constraints)
    if signs.ndim != 1 or not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError(
            f"monotone_constraints must be a sequence of -1, 0 and 1; got {constraints!r}"
        )
    if not signs.any():
        return None
    padding = feature_count - len(signs)
    if padding < 0 or (padding > 0 and not allow_padding):
        raise ValueError(
            f"monotone_constraints must have one entry for each of {feature_count} features; "
            f"got {len(signs)} entries"
        )
    return np.pad(signs.astype(np.int64), (0, padding))


def _expand_mapping(
    constraints: Mapping[object, object], feature_names: list[str], feature_count: int
) -> list[object]:
    """Return one sign per feature, from a mapping whose keys are feature names or indices."""
    index_by_key: dict[object, int] = {name: index for index, name in enumerate(feature_names)}
    index_by_key |= {index: index for index in range(feature_count)}
    unknown_keys = [key for key in constraints if key not in index_by_key]
    if unknown_keys:
        raise ValueError(
            "the keys of monotone_constraints must be feature names or indices below "
            f"{feature_count}; got unknown features {unknown_keys}"
        )
    sign_by_index = {index_by_key[key]: sign for key, sign in constraints.items()}
    return [sign_by_index.get(index, 0) for index in range(feature_count)]
