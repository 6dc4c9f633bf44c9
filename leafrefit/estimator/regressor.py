"""`LeafRefitRegressor`: its parameters, and the scikit-learn interface.

Pickles contain this module's path and the names of the estimator's private attributes.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from ..core.target_data import TargetData
from ..inference.distribution import get_recorded_support
from ..inference.metrics import compute_d2_score
from ..inference.prediction import get_target_range, predict_unwrapped
from ..inference.support import Support
from ..interfaces.engine import get_engine, read_model
from ..interfaces.meta_estimators import copy_with
from ..interfaces.trainer import TrainingSettings, TreeParams
from ..migrations import migrate_estimator_state
from ..objectives import MAE, Loss, Quantile
from ..objectives.base import sort_levels
from ..objectives.registry import LOSSES_BY_NAME, QUANTILE_NAMES, as_loss
from ..utils.constraints import as_constraints
from ..utils.dataframes import Table
from ..utils.eval_sets import parse_eval_sets
from ..utils.matrices import is_sparse
from ..utils.parallel import limit_engine_threads, resolve_thread_count
from ..utils.validation import Array, FeatureMatrix, broadcast_to_outputs
from . import training
from .config import FitConfig
from .early_stopping import EvalSet
from .finalization import create_fitted
from .fitted import Fitted
from .input_conversion import InputConverter
from .model_adapter import EstimatorAdapter
from .numeric_text import find_categories
from .start import FittedStart, Regressor, Start
from .training_data import TrainingData, create_training_data

_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
_FRACTION = Interval(Real, 0, 1, closed="right")
# The engines' names for the objective. In engine_params, they would conflict with `loss`.
_OBJECTIVE_ALIASES = {"objective", "objective_type", "app", "application", "loss"}


class LeafRefitRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Gradient boosting with exact leaves, early stopping and calibrated quantiles.

    It takes arrays, sparse matrices and tables, with missing values and with categorical or text
    columns. Parameters that are left at None follow the size of the data.

    Parameters
    ----------
    loss : Loss or str, default MAE()
        A name may be "mae", "huber", "mape", "quantile", "squared_error", "poisson" and so on.
    engine : {"auto", "lightgbm", "xgboost"}, default "auto"
        "auto" is LightGBM if it is installed.
    quantile : float or sequence of float, optional
        The level or levels of `loss="quantile"`.
    n_estimators : int, optional
        Maximum total number of rounds. By default it is 5,000 for each training run, or 200
        without early stopping.
    learning_rate : float, optional
    max_depth, max_leaves : int, optional
        Either of these, or `n_estimators`, gives the location model one base learner, not four.
    min_samples_leaf : int, optional
    colsample_bynode : float, optional
    subsample, reg_lambda : float, optional
        As in XGBoost. They affect the splits and never shrink a leaf.
    monotone_constraints : sequence or mapping of -1, 0 and 1, optional
        They apply to the trees and to `init="linear"`, but not a regressor given as `init`.
    early_stopping_rounds : int or None, default 40
        Training stops after this many rounds without improvement of the validation loss. With
        None there is no location model, and the loss is boosted from a constant.
    validation_fraction : float, default 0.2
        The fraction of the rows, or of the groups, in each validation fold when there is no `cv`.
    cv : int or scikit-learn splitter, optional
        Defines the folds, such as `TimeSeriesSplit()`. The final model is trained on all rows.
    init : "linear" or regressor, optional
        The trees start from its predictions. "linear" is a robust median regression.
    calibrate : bool, default True
        Whether `MAE` and `Quantile` are calibrated on the validation rows, and a model of the mean
        to the total of the training rows.
    grow_fraction : float or "auto", default "auto"
        The fraction of the rows that each of the levels' trees is grown on.
    engine_params : dict, optional
        Parameters of the engine's `train`, which override those above.
    n_jobs : int, optional
    random_state : int or numpy.random.RandomState, optional
    verbose : bool, default False
        Whether to show a progress bar.

    Attributes
    ----------
    booster_ : Booster
        The engine's own model. It is a tuple with one per level where LightGBM has several levels
        under the log link. Unlike `predict`, it adds no `init` and does not clip at zero.
    init_ : FittedStart or None
        The fitted `init`, with `predict`, and with `coef_` and `intercept_` if it is linear.
    loss_ : Loss
    n_estimators_ : int
        The number of rounds after the location model, as a maximum over the levels. After
        `prune_trees`, the number of all rounds.
    evals_result_ : dict
        The validation loss after each of those rounds, before calibration.
    """

    # With metadata routing on, searches and pipelines pass these on by default.
    __metadata_request__fit: ClassVar = {"groups": True, "base_margin": True, "loss_data": True}
    __metadata_request__predict: ClassVar = {"base_margin": True}
    __metadata_request__score: ClassVar = {"base_margin": True, "loss_data": True}
    _parameter_constraints: ClassVar[dict[str, object]] = {
        "loss": [Loss, StrOptions({*LOSSES_BY_NAME, *QUANTILE_NAMES})],
        "engine": [StrOptions({"auto", "lightgbm", "xgboost"})],
        "quantile": [Real, "array-like", None],
        "n_estimators": [_POSITIVE_INTEGER, None],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), None],
        "max_depth": [_POSITIVE_INTEGER, None],
        "max_leaves": [Interval(Integral, 2, None, closed="left"), None],
        "min_samples_leaf": [_POSITIVE_INTEGER, None],
        "subsample": [_FRACTION, None],
        "colsample_bynode": [_FRACTION, None],
        "reg_lambda": [Interval(Real, 0, None, closed="left"), None],
        "monotone_constraints": "no_validation",
        "early_stopping_rounds": [_POSITIVE_INTEGER, None],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "cv": ["cv_object"],
        "init": [StrOptions({"linear"}), HasMethods(["fit", "predict"]), None],
        "calibrate": ["boolean"],
        "grow_fraction": [_FRACTION, StrOptions({"auto"})],
        "engine_params": [dict, None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        loss: Loss | str = MAE(),  # noqa: B008 (Losses are immutable.)
        engine: str = "auto",
        *,
        quantile: float | Sequence[float] | None = None,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        min_samples_leaf: int | None = None,
        subsample: float | None = None,
        colsample_bynode: float | None = None,
        reg_lambda: float | None = None,
        monotone_constraints: ArrayLike | Mapping[str, int] | Mapping[int, int] | None = None,
        early_stopping_rounds: int | None = 40,
        validation_fraction: float = 0.2,
        cv: object = None,
        init: str | Regressor | None = None,
        calibrate: bool = True,
        grow_fraction: float | str = "auto",
        engine_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.engine = engine
        self.quantile = quantile
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.min_samples_leaf = min_samples_leaf
        self.subsample = subsample
        self.colsample_bynode = colsample_bynode
        self.reg_lambda = reg_lambda
        self.monotone_constraints = monotone_constraints
        self.early_stopping_rounds = early_stopping_rounds
        self.validation_fraction = validation_fraction
        self.cv = cv
        self.init = init
        self.calibrate = calibrate
        self.grow_fraction = grow_fraction
        self.engine_params = engine_params
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        eval_set: object = None,
        groups: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
        loss_data: object = None,
    ) -> Self:
        """Train on (X, y). After an error or an interrupt, the estimator is unchanged.

        Parameters
        ----------
        X : array, sparse matrix or table
        y, sample_weight : array-like of shape (rows,)
        eval_set : tuple, dict or list of them, optional
            (X, y), (X, y, sample_weight), or a dict that may also have "base_margin" and
            "loss_data". The last set stops and calibrates the model, and is never trained on.
        groups : array-like of shape (rows,), optional
            Rows with the same label are held out together.
        base_margin : array-like of shape (rows,) or (rows, levels), optional
            An offset that `predict` then needs too. Under the log link it is a log exposure.
        loss_data : table or mapping, optional
            The columns that the loss reads, with a row per target.

        Returns
        -------
        self
        """
        candidate = copy.copy(self)
        candidate._fit_in_place(X, y, sample_weight, eval_set, groups, base_margin, loss_data)
        self.__dict__ = candidate.__dict__  # One assignment cannot be interrupted halfway.
        return self

    def _fit_in_place(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        eval_set: object,
        groups: ArrayLike | None,
        base_margin: ArrayLike | None,
        loss_data: object,
    ) -> None:
        self._validate_params()
        self._check_param_conflicts(eval_set)
        self.loss_ = self._resolve_loss()
        self.engine_ = self._resolve_engine_name()
        self._record_input_layout(X, base_margin)
        matrix, targets = self._create_converter().convert_dataset(
            self.loss_, X, y, sample_weight, base_margin, loss_data, reset=True
        )
        if self.engine_ == "xgboost":
            targets.check_resolution()
        settings = TrainingSettings(
            self.loss_,
            learning_rate=np.nan,  # Each training run sets its own.
            constraints=as_constraints(self.monotone_constraints, self._names, matrix.shape[1]),
            seed=int(check_random_state(self.random_state).randint(2**30)),
            thread_count=resolve_thread_count(self.n_jobs),
        )
        data, init_model = self._prepare_data(X, matrix, targets, eval_set, groups, settings)
        with (
            tqdm(desc="boosting", unit=" rounds", disable=not self.verbose) as progress_bar,
            limit_engine_threads(self.n_jobs),
        ):
            config = self._create_config(settings, len(data.train_indices), progress_bar.update)
            result = training.train(config, data)
            self._fitted = create_fitted(config, data, result, init_model)
        self._fitted.record_support(matrix, X, targets, settings.thread_count)
        self.n_estimators_ = result.level_round_count
        self.evals_result_ = result.history

    def _check_param_conflicts(self, eval_set: object) -> None:
        for name, value in (self.engine_params or {}).items():
            if name in _OBJECTIVE_ALIASES:
                raise ValueError(
                    f"engine_params must not set the objective; got {name}={value!r}. Set the "
                    "estimator's loss instead"
                )
        if eval_set is not None and self.cv is not None:
            raise ValueError(
                "only one of eval_set and cv may define the validation rows; got an eval_set and "
                f"a cv of type {type(self.cv).__name__}"
            )

    def _resolve_loss(self) -> Loss:
        if (self.loss in QUANTILE_NAMES) != (self.quantile is not None):
            raise ValueError(
                'loss="quantile" requires quantile=<level>, and no other loss takes it; got '
                f"loss={self.loss!r} and quantile={self.quantile!r}"
            )
        return as_loss(self.loss) if self.quantile is None else Quantile(self.quantile)

    def _resolve_engine_name(self) -> str:
        if self.engine != "auto":
            return self.engine
        return "xgboost" if not find_spec("lightgbm") and find_spec("xgboost") else "lightgbm"

    def _record_input_layout(self, X: object, base_margin: ArrayLike | None) -> None:
        table = Table.from_input(X)
        self._categories = find_categories(table) if table else {}
        self._names = table.names if table else None
        self._was_sparse = is_sparse(X)
        self._has_base_margin = base_margin is not None

    def _create_converter(self) -> InputConverter:
        return InputConverter(
            estimator=self,
            engine_name=self.engine_,
            feature_names=self._names,
            categories=self._categories,
            was_sparse=self._was_sparse,
            has_base_margin=self._has_base_margin,
        )

    def _prepare_data(
        self,
        X: object,
        matrix: FeatureMatrix,
        targets: TargetData,
        eval_set: object,
        groups: ArrayLike | None,
        settings: TrainingSettings,
    ) -> tuple[TrainingData, Start | None]:
        """Create the folds, fit the init model, and append the evaluation sets."""
        eval_arguments = parse_eval_sets(eval_set)
        loss_spec = self.loss_.get_loss_specs()[0]
        calibrates_levels = self.calibrate and loss_spec.has_coverage
        needs_validation = bool(self.early_stopping_rounds or calibrates_levels)
        data = create_training_data(
            X,
            matrix,
            targets,
            needs_folds=needs_validation and not eval_arguments,
            cv=self.cv,
            groups=groups,
            validation_fraction=self.validation_fraction,
            seed=settings.seed,
        )
        init_model = None
        if self.init is not None:
            init_model = data.fit_init_model(
                self.init, X, loss_spec.link, list(self._categories), settings.constraints
            )
        eval_sets = []
        init_margins = []
        for arguments in eval_arguments:
            converted = EvalSet(*self._create_converter().convert_dataset(self.loss_, **arguments))
            eval_sets.append(converted)
            if init_model:
                init_margins.append(init_model.predict_margins(converted.matrix, arguments["X"])[0])
            else:
                init_margins.append(np.zeros(len(converted.targets)))
        if eval_sets:
            data.append_eval_sets(eval_sets, init_margins)
        return data, init_model

    def _create_config(
        self, settings: TrainingSettings, row_count: int, report_progress: Callable[[], object]
    ) -> FitConfig:
        tree_params = {name: getattr(self, name, None) for name in TreeParams._fields}
        return FitConfig(
            engine_name=self.engine_,
            engine_params=self.engine_params or {},
            settings=settings,
            tree_overrides={
                name: value for name, value in tree_params.items() if value is not None
            },
            n_estimators=self.n_estimators,
            early_stopping_rounds=self.early_stopping_rounds,
            calibrate=self.calibrate,
            has_user_cv=self.cv is not None,
            grow_fraction=self.grow_fraction,
            row_count=row_count,
            feature_names=self._names,
            categories=self._categories,
            report_progress=report_progress,
        )

    def predict(self, X: object, *, base_margin: ArrayLike | None = None) -> Array:
        """Predict, never below zero if no training target was.

        Parameters
        ----------
        X : array, sparse matrix or table
        base_margin : float or array-like, optional
            Required if and only if `fit` had one.

        Returns
        -------
        ndarray of shape (rows,) or (rows, levels)
            Each row's levels are sorted.
        """
        fitted = self._get_fitted()
        link = fitted.ensemble.link
        converter = self._create_converter()
        matrix = converter.convert_features(X)
        margins = fitted.predict_margins(matrix, X, resolve_thread_count(self.n_jobs))
        offset = converter.convert_base_margin(base_margin, matrix.shape[0])
        if offset is not None:
            link.check_base_margin(offset)
            margins += broadcast_to_outputs(offset, len(margins), "base_margin")
        prediction = np.maximum(link.to_prediction(margins), fitted.lower_bound)
        return sort_levels(prediction.T) if len(prediction) > 1 else np.asarray(prediction[0])

    def score(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        base_margin: ArrayLike | None = None,
        loss_data: object = None,
    ) -> float:
        """Return R², or for quantiles and with `loss_data` the D² score of the loss.

        The parameters are as for `fit`.
        """
        prediction = self.predict(X, base_margin=base_margin)
        if self.loss_.get_loss_specs()[0].native_objective != "quantile" and loss_data is None:
            return float(r2_score(y, prediction, sample_weight=sample_weight))
        return compute_d2_score(self.loss_, y, prediction, sample_weight, loss_data)

    @property
    def booster_(self) -> Any:
        """The engine's model, which is written on first access."""
        return self._get_fitted().booster

    @property
    def init_(self) -> FittedStart | None:
        """The fitted `init`, or None."""
        init_model = self._get_fitted().start
        return FittedStart(init_model, self._matrix, self.n_features_in_) if init_model else None

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of the total split gain."""
        structure_booster = self._get_fitted().skeleton
        gains = get_engine(self.engine_).compute_feature_gains(structure_booster)
        return gains / float(gains.sum() or 1)

    def _matrix(self, X: object) -> FeatureMatrix:
        """Convert X to a feature matrix. A pickled `init_` refers to this method by name."""
        return self._create_converter().convert_features(X)

    def _get_fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():  # This test is faster than `check_is_fitted`.
            check_is_fitted(self)
        return self._fitted

    def _copy_with_fitted(self, fitted: Fitted) -> Self:
        """Return a copy that has another fitted state, and that state's loss as its parameter."""
        estimator: Self = copy_with(self, _fitted=fitted, loss_=fitted.loss)
        if fitted.ensemble.is_pruned:
            estimator.n_estimators_ = fitted.ensemble.round_count
        if fitted.loss != self._fitted.loss:
            estimator.loss = fitted.loss
            estimator.quantile = None
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(migrate_estimator_state(state, Fitted.from_ensemble))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        loss = LOSSES_BY_NAME.get(self.loss) if isinstance(self.loss, str) else self.loss
        tags.target_tags.positive_only = getattr(loss, "link", None) == "log"
        return tags


@predict_unwrapped.register
def _predict_with_estimator(model: LeafRefitRegressor, X: object, **options: Any) -> Array:
    if unknown_options := sorted(options.keys() - {"base_margin"}):
        raise ValueError(
            f"the only option for a LeafRefitRegressor is base_margin; got {unknown_options}. "
            "Pass its booster_ for the engine's options"
        )
    return model.predict(X, **options)


@read_model.register
def _create_adapter(model: LeafRefitRegressor, thread_count: int | None = None) -> EstimatorAdapter:
    return EstimatorAdapter(
        model._get_fitted(),
        model._create_converter(),
        model._copy_with_fitted,
        thread_count or model.n_jobs,
    )


@get_target_range.register
def _get_target_range(model: LeafRefitRegressor) -> tuple[Loss, float, float]:
    fitted = model._get_fitted()
    return fitted.loss, fitted.lower_bound, fitted.zero_below


@get_recorded_support.register
def _get_recorded_support(model: LeafRefitRegressor) -> Support:
    fitted = model._get_fitted()
    return fitted.support or Support(fitted.lower_bound)
