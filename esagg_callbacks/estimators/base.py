"""What the regressor and the classifier share: their parameters, and `fit`."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from ..core.archive import VERSION, checked_state
from ..core.checks import Array, ArrayLike, Features, number_in
from ..core.loss import LossLike, MetricLike, Objective
from ..core.loss.targets import plain_labels
from ..core.options import Options
from ..core.weights.rules import Weighting
from ..exceptions import each_warning_once
from ..model.booster import AggregatedBooster
from ..trees import Recipe, Schema, Table
from ..trees.tables import as_table
from .budget import best_cut, compressed, teachers_deadline
from .data import SPARE_FOLDS, Data, labelled_part
from .fitting import fit_portfolio, with_facts
from .goals import check_labels, parse_monotone, parse_objective, with_start
from .portfolio import Portfolio, given_members, of_given, of_preset

E = TypeVar("E", bound="Aggregated")


@dataclass(eq=False, repr=False)
class Aggregated(BaseEstimator):  # type: ignore[misc]
    """Trains a few varied boosting runs and weights all their checkpoints jointly.

    Parameters
    ----------
    estimator : LightGBM, XGBoost or CatBoost estimator, or a list of them, optional
        The runs to train. Each one's number of rounds is its upper limit.
    preset : {"fast", "best"}
        The built-in runs, used without `estimator`. "fast" needs LightGBM; "best" all three.
    objective : str, optional
        The regressor's: "squared_error", "absolute_error", "huber@delta", "quantile@levels",
        "poisson", "gamma" or "tweedie@power". For a preset, such a `loss` or `metric` implies it.
    class_weight : dict or "balanced", optional
        The classifier's. It multiplies the weights of the training and the validation rows.
    monotone_constraints : dict or list, optional
        -1, 0 or 1 by a column's name or position, or one for each column.
    cv : int, splitter or list of splits, optional
        Fit the weights on pooled out-of-fold margins. An integer shuffles.
    validation_fraction : float
        The rows held out when there is neither `cv` nor `X_val`.
    refit : bool
        Train the weighted members again on all rows, and apply their tapers.
    max_rounds : int, optional
        Compress a larger blend into one model of this many rounds.
    weighting, loss, metric, maximize
        As in `esagg.aggregate`.
    time_budget : float, optional
        Seconds, after which no more is trained. At least one member is.
    n_jobs : int, optional
        Cores in all, shared between members and their threads. None is one.
    random_state : int, RandomState or None
        Makes the fit repeatable, unless `time_budget` cuts it short.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    booster_ : AggregatedBooster
    feature_importances_ : array of shape (features,), which sums to 1
    oof_predictions : with `cv`, those of `booster_`: values or probabilities. Otherwise None.
    n_features_in_, feature_names_in_, classes_ : as in scikit-learn

    Examples
    --------
    >>> esagg.AggregatedRegressor(random_state=0).fit(X, y).predict(X_valid[:3]).shape
    (3,)
    """

    estimator: BaseEstimator | Sequence[BaseEstimator] | None = None
    _: KW_ONLY
    preset: Literal["fast", "best"] = "fast"
    monotone_constraints: Mapping[Any, int] | Sequence[int] | None = None
    cv: int | BaseCrossValidator | Iterable[Any] | None = None
    validation_fraction: float = 0.2
    refit: bool = True
    weighting: Weighting = "auto"
    max_rounds: int | None = None
    loss: LossLike | None = None
    metric: MetricLike | None = None
    maximize: bool | None = None
    time_budget: float | None = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self: E) -> E:
        """scikit-learn refuses to clone a CatBoost estimator that holds a list or a dict."""
        (rest := copy.copy(self)).estimator = None
        cloned: E = BaseEstimator.__sklearn_clone__(rest)
        cloned.estimator = _cloned(self.estimator)
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        return {"version": VERSION} | vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({k: v for k, v in checked_state(state).items() if k != "version"})

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self, "booster_")
        return self.booster_.feature_importances_

    @property
    def oof_predictions(self) -> Array | None:
        check_is_fitted(self, "booster_")
        return self.booster_.oof_predictions

    def _classes(self, y: Array) -> Array | None:
        return None

    def _class_weights(self, labels: Array | None, y: Array) -> Array | None:
        return None

    @each_warning_once()
    def fit(
        self: E,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        X_val: Features | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        offset_val: ArrayLike | None = None,
    ) -> E:
        """Train the members, weight their checkpoints, and refit.

        Parameters
        ----------
        X, y, sample_weight
            The rows, their labels and their weights.
        offset
            Added to each row's margin, such as the log of its exposure. `predict` then needs one.
        groups
            Rows with the same value stay on one side of each split.
        X_val, y_val, sample_weight_val, offset_val
            Validation rows of your own, instead of a split.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> estimator = esagg.AggregatedRegressor().fit(X, y, X_val=X_valid, y_val=y_valid)
        """
        deadline = math.inf
        if self.time_budget is not None:
            deadline = time.time() + number_in("time_budget", self.time_budget, 1e-9)
        options = Options.parse(
            self.weighting, None, self.max_rounds, "margin", self.loss, self.metric, self.maximize
        )
        fraction = number_in("validation_fraction", self.validation_fraction, 1e-9, 1)
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together: pass both or neither.")
        if X_val is not None and self.cv is not None:
            raise ValueError("Validation rows come from either cv or X_val, not both.")
        if (offset_val is None) != (X_val is None or offset is None):
            raise ValueError("offset_val is needed with both offset and X_val, and only then.")
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        X = _checked(X)
        labels = self._classes(target := column_or_1d(plain_labels(y), warn=True))
        classes = 0 if labels is None else len(labels)
        if self.preset not in ("fast", "best"):
            raise ValueError(f"preset must be 'fast' or 'best', got {self.preset!r}.")
        X_val = None if X_val is None else _checked(X_val)

        def learn(kinds: Any = (), as_listed: bool = False) -> Schema:
            schema = Schema.learn(X, dict(kinds), as_listed)
            return schema.with_categories_of(X_val) if X_val is not None and self.refit else schema

        given = given_members(self.estimator, classes, X, learn)
        class_weights = self._class_weights(labels, target)
        rows = labelled_part(X, target, sample_weight, offset, labels, class_weights)
        data = Data([X], [rows], given[0].schema if given else learn(), labels, self.refit)
        if X_val is not None:
            data.tables.append(X_val)
            rows = labelled_part(X_val, y_val, sample_weight_val, offset_val, labels, class_weights)
            data.parts.append(replace(rows, X=len(target) + rows.X))
        seed = int(check_random_state(self.random_state).randint(2**30))
        is_free = not given and self.cv is None and self.time_budget is None
        fold = is_free and fraction == 1 / SPARE_FOLDS and self.preset == "best" and self.refit
        data.split(target, self.cv, groups, fraction, seed, preset=not given, fold=fold)
        portfolio = self._plan(given, data, options, seed)
        options = replace(options, seed=seed, verbose=self.verbose)
        weighted = sample_weight is not None and bool(np.ptp(np.asarray(sample_weight)))
        by_class = None if class_weights is None else class_weights.tolist()
        told = partial(with_facts, data=data, weighted=weighted, by_class=by_class)
        unlimited, until = replace(options, max_rounds=None), teachers_deadline(deadline, options)
        model, run = fit_portfolio(portfolio, data, unlimited, self.maximize, until, self.n_jobs)
        self.booster_: AggregatedBooster = told(model)
        if options.max_rounds is not None and model.n_rounds > options.max_rounds:
            cut = told(best_cut(run, options))
            if time.time() < deadline:
                cut = compressed(self.booster_, cut, data, options, not given, self.n_jobs)
            self.booster_ = cut

        self.n_features_in_ = X.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if X.names and all(isinstance(name, str) for name in X.names):
            self.feature_names_in_ = np.array(X.names, dtype=object)
        if labels is not None:
            self.classes_ = labels
        return self

    def _plan(self, given: list[Recipe], data: Data, options: Options, seed: int) -> Portfolio:
        """The members. What they cannot train is refused here."""
        X, schema, classes = data.tables[0], data.schema, data.classes
        loss = parse_objective(getattr(self, "objective", None), options, not (given or classes))
        monotone = parse_monotone(self.monotone_constraints, X.names, schema, loss, classes)
        for part in data.everything, *(train for train, _ in data.splits):
            check_labels(loss, part.y)
        task = "multiclass" if classes > 2 else "binary" if classes else "regression"
        levels = len(loss.parameters) if loss else 0
        job = Recipe(
            "",
            objective=Objective("planned", task),
            outputs=max(classes * (classes > 2), levels, 1),
            loss=loss,
            needs_offset=data.everything.offset is not None,
            monotone=monotone,
        )
        if given:
            return of_given(given, job, data.labels, seed)
        schema = schema.with_calendar(X, leave_out=np.flatnonzero(monotone).tolist())
        monotone = monotone and monotone + (0,) * len(schema.calendar)
        job = with_start(replace(job, schema=schema, monotone=monotone), data.everything)
        rows = round(np.mean([len(train.y) for train, _ in data.splits]))
        refit_rows = len(data.everything.y) if self.refit else None
        return of_preset(self.preset, job, rows, refit_rows, seed)

    def _features(self, X: Any, offset: Any) -> Table:
        """The model reads the columns. These checks only word errors as scikit-learn does."""
        check_is_fitted(self, "booster_")
        if offset is not None and not self.booster_.recipe.needs_offset:
            raise ValueError("This estimator was fitted without an offset, so it takes none.")
        table = as_table(X)
        if table.names is None and table.shape[1:] != (self.n_features_in_,):
            raise ValueError(
                f"X has {_checked(table).shape[1]} features, but {type(self).__name__} is "
                f"expecting {self.n_features_in_} features as input."
            )
        return table


def _cloned(member: Any) -> Any:
    if isinstance(member, list | tuple):
        return type(member)(map(_cloned, member))
    try:
        return clone(member, safe=False)
    except RuntimeError:  # its constructor has copied a parameter
        return type(member)(**copy.deepcopy(member.get_params()))


def _checked(X: Any) -> Table:
    table = as_table(X)
    if table.names is None:
        check_array(table.native, accept_sparse=True, dtype=None, ensure_all_finite=False)
    elif not all(table.shape):
        raise ValueError(f"X must have rows and columns, got shape {table.shape}.")
    return table
