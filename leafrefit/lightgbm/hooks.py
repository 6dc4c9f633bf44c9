"""The callback that installs a `BoosterProxy` inside LightGBM's own `train` and `cv`."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

import lightgbm
from lightgbm.callback import CallbackEnv

from . import compat
from .booster_proxy import BoosterProxy
from .params import normalize_params, select_engine_params

# The parameters that LightGBM's training loop reads, and two that affect its global state.
_LOOP_PARAMS = (
    *("num_iterations", "early_stopping_round", "early_stopping_min_delta", "first_metric_only"),
    *("verbosity", "num_threads"),
)


def get_placeholder_params(params: Mapping[str, object]) -> dict[str, object]:
    """Reduce normalised parameters to those of a cheap Booster that never trains."""
    loop_params = {name: params[name] for name in _LOOP_PARAMS if name in params}
    return loop_params | {"objective": "none", "metric": "None", "force_col_wise": True}


def get_fit_placeholder_params(params: dict[str, object], output_count: int) -> dict[str, object]:
    """Do the same for the wrapper's `fit`, which also constructs the real Datasets with them."""
    params = select_engine_params(normalize_params(params))
    for name in ("monotone_constraints", "force_row_wise"):
        params.pop(name, None)
    return params | get_placeholder_params(params) | {"num_class": output_count}


def share_dataset(
    dataset: lightgbm.Dataset, views: Iterable[compat.DatasetView], cleanup: ExitStack
) -> None:
    """Allow a placeholder Booster to be constructed on `views`, until `cleanup` is closed."""
    cleanup.enter_context(compat.hide_init_margins(dataset))
    for view in views:
        view.share_handle(dataset)


class BeforeTraining:
    """A callback that runs `action` once, before any other callback of the first round."""

    def __init__(self, action: Callable[[CallbackEnv], None]) -> None:
        self.before_iteration = True
        self.order = -math.inf
        self._action = action

    def __call__(self, env: CallbackEnv) -> None:
        if env.iteration == env.begin_iteration:
            self._action(env)


class _LoopBooster(BoosterProxy):
    """Becomes the finished model when `train` assigns `best_score`, which follows its loop."""

    def __setattr__(self, name: str, value: object) -> None:
        if name == "best_score":
            finished = self.loop.create_verified_booster()
            self.copy_best_results_to(finished)
            replace_state(self, lightgbm.Booster, finished)
            finished.__dict__ = {}  # Only one Booster may free the handle.
        object.__setattr__(self, name, value)


def replace_state(booster: lightgbm.Booster, new_type: type, source: lightgbm.Booster) -> None:
    """Free `booster`'s model, and give it `new_type` and the attributes of `source`, shared."""
    booster.__del__()
    booster.__dict__ = vars(source)
    booster.__class__ = new_type


def get_placeholder_booster(env: CallbackEnv) -> lightgbm.Booster:
    """Return the Booster that LightGBM's `train` has constructed."""
    assert isinstance(env.model, lightgbm.Booster)
    return env.model


def install_fold_proxies(env: CallbackEnv, proxies: Iterable[BoosterProxy]) -> None:
    """Make `cv` run `proxies`, one per fold."""
    assert isinstance(env.model, lightgbm.CVBooster)
    env.model.boosters[:] = proxies


def install_proxy(env: CallbackEnv, proxy: BoosterProxy) -> None:
    """Make `train` run `proxy`, by modifying `env.model`: a callback cannot return a Booster."""
    replace_state(get_placeholder_booster(env), _LoopBooster, proxy)
    # Callbacks compare a schedule with these parameters, and update them.
    env.params.clear()
    env.params.update(proxy.params)
