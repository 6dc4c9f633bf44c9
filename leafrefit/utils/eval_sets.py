"""The accepted forms of the argument `eval_set`."""

from typing import Any

# The keys of an evaluation set. A tuple has the first two or three, in this order.
_EVAL_SET_KEYS = ("X", "y", "sample_weight", "base_margin", "loss_data")


def parse_eval_sets(eval_set: object) -> list[dict[str, Any]]:
    """Return each evaluation set as a dict."""
    if eval_set is None:
        return []
    entries = eval_set if isinstance(eval_set, list) else [eval_set]
    return [_parse_eval_set(entry) for entry in entries]


def _parse_eval_set(entry: object) -> dict[str, object]:
    received = type(entry).__name__
    if isinstance(entry, tuple | list):
        if len(entry) in (2, 3):
            return dict(zip(_EVAL_SET_KEYS, entry, strict=False))
        received += f" of length {len(entry)}"
    elif isinstance(entry, dict):
        if {"X", "y"} <= set(entry) <= set(_EVAL_SET_KEYS):
            return entry
        received += f" with keys {list(entry)}"
    raise ValueError(
        "eval_set must be a tuple (X, y) or (X, y, sample_weight), a dict with keys among "
        f"{_EVAL_SET_KEYS} that include X and y, or a list of those; got {received}"
    )
