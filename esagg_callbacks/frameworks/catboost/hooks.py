"""CatBoost's callback. It is shown no margins, so it follows the log and replays afterwards."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...callback.base import SHARED, Callback
from ...callback.inspection import choose_validation
from ...core.checkpoints.stopping import Progress, for_metric
from ...core.checks import Array, ArrayLike, Features, flat_column
from ...core.docstrings import documented
from ...core.loss import IDENTITY, Scoring
from ...core.loss.targets import make_targets, same_values
from ...exceptions import MissingRowsError, UnsupportedError, public, warn
from ...model.run import Run
from ...operations.learned import FEATURES, fingerprints, refuse, require_held_out
from ...operations.replay import Partition, about_test_rows, local_rows, own_copy, replay
from ...trees import Reading, Rows, Schema, Trees
from ...trees.fingerprint import Fingerprint, Marks
from . import scoring
from .capture import contents_of, running_call
from .features import feature_blocks
from .library import catboost
from .trees import CatBoostTrees

_HOW = "eval_set= to fit, and the same rows to the callback"


def _as_rows(valid: Any) -> Rows:
    if isinstance(valid, catboost.Pool | Rows):
        return Rows(valid)
    if isinstance(valid, tuple | list) and len(valid) == 2:
        return Rows(*valid)
    raise TypeError(f"valid must be a Pool, a Rows or a pair (X, y), got {type(valid).__name__}.")


def _numbered(*sets: Any) -> list[Array]:
    """Labels of any kind, as numbers that are equal where they are."""
    parts = list(map(flat_column, sets))
    try:
        return [part.astype(float) for part in parts]
    except ValueError:
        codes = np.unique(np.concatenate([part.astype(str) for part in parts]), return_inverse=True)
        return np.split(codes[1], [len(parts[0])])


def _same_labels(a: Any, b: Any) -> bool:
    a, b = _numbered(a, b)
    return a.shape == b.shape and same_values(a, b)


def _logged_name(logged: dict[str, Any], params: dict[str, Any]) -> str:
    """CatBoost respells parameters, and may log a metric with and without weights."""
    wanted = scoring.followed_metric(params)
    kind = wanted.partition(":")[0]
    custom = map(scoring.described, np.ravel(params.get("custom_metric", [])))
    extra = {description.partition(":")[0] for description in custom}
    same_kind = [name for name in logged if name.partition(":")[0] == kind]
    rest = [name for name in logged if name.partition(":")[0] not in extra]
    shared = set(wanted.replace(":", ";").split(";"))
    return max(
        same_kind or rest or list(logged),
        key=lambda name: (name == wanted, len(shared & set(name.replace(":", ";").split(";")))),
    )


@public
@documented
@dataclass(eq=False, repr=False)
class CatBoostCallback(Callback):
    """Stops a CatBoost `fit`; `aggregate` then replays the checkpoints.

    Train with `use_best_model=False`, which keeps the trees past the best round.

    Parameters
    ----------
    valid : Pool, Rows or (X, y)
        What is given as `eval_set`.
    online
        Not possible here: CatBoost shows a callback no margins.

    Examples
    --------
    >>> callback = esagg.CatBoostCallback((X_valid, y_valid))
    >>> wrapper = catboost.CatBoostRegressor(200, use_best_model=False, verbose=False)
    >>> wrapper = wrapper.fit(X, y, eval_set=(X_valid, y_valid), callbacks=[callback])
    >>> model = callback.aggregate()
    """

    framework = "catboost"
    valid: catboost.Pool | Rows | tuple[Features, ArrayLike]

    def __post_init__(self) -> None:
        if self.online:
            raise UnsupportedError(
                "online=True is not possible: CatBoost shows a callback no margins."
            )
        super().__post_init__()
        if self.valid is not None:  # a pickle may have left it out
            _as_rows(self.valid)
        self._name: str | None = None  # under which CatBoost logs the validation set
        self._logged_score: float | None = None
        self._estimator = self._pool = None  # the latter is the validation set as CatBoost has it
        self._given: Rows | None = None
        self._test = self.X_test, self.test_offset
        self._facts: dict[str, Any] = {}  # for the recipe
        # The training labels, with the marks of their features, or else the Pool that hides those.
        self._training: tuple[Any, Any] | None = None
        self._scores: dict[int, float] = {}  # as logged, by round

    def after_iteration(self, info: Any) -> bool:
        self._check_cancelled()
        if info.iteration == 1 or not self._started:
            with self._starting():
                self._start(info)
        elif self._expected != (threading.get_ident(), info.iteration):
            raise RuntimeError(SHARED)
        self._expected: Any = threading.get_ident(), info.iteration + 1
        self._round = self._facts["inherited"] + info.iteration
        values = [] if self._name is None else info.metrics[self._name][self._logged_name]
        if len(values) <= len(self._scores):  # `metric_period` makes CatBoost skip rounds
            return True
        self._scores[self._round], score = values[-1], self._sign * values[-1]
        self._progress.update(self._round, score)
        if self.verbose and self._options.schedule.is_due(self._round, score, self._logged_score):
            self._logged_score = score
            if self._logs_this_checkpoint():
                self._log(f"[{self._round}]\t{self._name}'s {self._logged_name}: {values[-1]:g}")
        if self._progress.exhausted:
            self._log_stop(self._progress)
        return not self._progress.exhausted

    def _start(self, info: Any) -> None:
        if self.valid is None:
            raise MissingRowsError(
                "This callback has no validation set, which pickling leaves out: make a new one."
            )
        call, self._facts = running_call()
        params, train, self._estimator = call["params"], call["train_pool"], call["self"]
        self._scores = {}
        objective = scoring.objective_of(params).with_loss(self._options.loss, 1)

        X = (given := _as_rows(self.valid)).X
        self._contents = replace(given, X=contents_of(X)) if isinstance(X, catboost.Pool) else given
        if (labels := self._contents.y) is None:
            raise ValueError("The validation Pool has no labels.")
        if np.asarray(labels).dtype.kind == "f":
            make_targets(labels, censored=objective.task == "survival", gaps=objective.allows_gaps)
        self._name = self._choose_set(X, train, list(call["test_pool"] or []))
        if self._facts["needs_offset"] and self._contents.offset is None:
            raise ValueError("The training Pool has a baseline, but the validation set has none.")
        # They are read only after training, by when the user may have changed them.
        self._given = Rows(*map(own_copy, vars(given).values()))
        self._contents = Rows(None, *map(own_copy, list(vars(self._contents).values())[1:]))
        self._test = own_copy(self.X_test), own_copy(self.test_offset)
        if self._guards_rows:
            self._note_training_rows(train, X)
        if self.X_test is not None:
            with about_test_rows():
                self._check_test(self._facts["schema"], self.X_test)

        followed, self._sign = scoring.metric_of(params), 1
        is_object = scoring.followed_metric(params) == scoring.CUSTOM and "eval_metric" in params
        if is_object:  # which the model will not hold
            followed = scoring.metric_of_object(params["eval_metric"])
            self._logged_name, self._sign = followed.name, followed.sign
        elif self._name is not None:
            self._logged_name = _logged_name(info.metrics[self._name], params)
            self._sign = -1 if scoring.is_maximized(self._logged_name) else 1
        own = followed if is_object else None
        self._metric, follows = self._options.followed(lambda: own, True)
        self._follows_log = follows and self._name is not None
        assert objective.loss is not None
        guards = Scoring(objective.loss, objective.link, followed).guards_probabilities
        self._progress = Progress(for_metric(self._patience, guards))
        self._logged_score = None

    def _note_training_rows(self, train: catboost.Pool, X_valid: Any) -> None:
        blocks = [feature_blocks(self._facts["schema"], X) for X in (train, X_valid)]
        trained, valid = (each and Marks.of_features(each) for each in blocks)
        labels = train.get_label() if train.has_label() else None
        self._training = None if labels is None else (trained or train, np.array(labels))
        if trained and valid and labels is not None:
            y, y_valid = _numbered(labels, self._contents.y)
            if trained.labelled(y).holds(valid.labelled(y_valid)):
                refuse()

    def _learned(self, valid: Partition) -> tuple[Fingerprint, ...]:
        """Only the finished model tells the order of the classes, and the rows' leaves."""
        if self._training is not None:
            X, labels = self._training
            try:
                (train := Reading(valid.trees, Rows(X, labels))).targets  # noqa: B018
            except ValueError:  # CatBoost takes training labels that we would not
                return ()
            found: tuple[Fingerprint, ...]
            if isinstance(X, Marks):
                found = (Fingerprint.of(X.labelled(train.targets.y), FEATURES),)
            else:
                require_held_out(valid, train)
                found = fingerprints(train)
            self._facts["learned"], self._training = found, None
        return self._facts.get("learned", ())

    def _choose_set(self, X: Any, train: Any, evals: list[Any]) -> str | None:
        """The name under which CatBoost logs our validation set, if it does."""
        pool, self._pool = X if isinstance(X, catboost.Pool) else None, None
        names = [f"validation_{i}" for i in range(len(evals))] if len(evals) > 1 else ["validation"]
        places = [i for i, other in enumerate(evals) if other is X]
        if not places:
            y = self._contents.y
            places = [i for i, other in enumerate(evals) if _same_labels(other.get_label(), y)]

        def is_training(candidate: Any) -> bool:
            return candidate is train or (candidate.shape == train.shape and candidate == train)

        if not places:
            if pool is not None:
                choose_validation(["valid"], lambda _: is_training(pool), None, _HOW)
            if evals:
                raise ValueError(f"The callback's validation set is not in eval_set. Pass {_HOW}.")
            if self._patience is not None:
                choose_validation([], bool, None, _HOW)
            return None
        listed, pools = [names[i] for i in places], [evals[i] for i in places]
        chosen = choose_validation(listed, lambda i: is_training(pools[i]), self.valid_name, _HOW)
        self._pool = pools[chosen]
        if pool is None:  # a pair carries no weights, groups or baseline, but its eval_set may
            self._contents = replace(self._contents, X=contents_of(self._pool))
        return listed[chosen]

    def _check_test(self, schema: Schema, X: Any) -> None:
        is_pool = isinstance(X, catboost.Pool)
        rows, count = (X if is_pool else schema.match(X)).shape
        if not rows:
            raise ValueError("it has no rows.")
        schema.check_count(count)
        has_offset = self.test_offset is not None or (is_pool and np.size(X.get_baseline()))
        if self._facts["needs_offset"] and not has_offset:
            raise ValueError("the training Pool has a baseline, so pass test_offset=.")

    def _read_run(self, fitted: Any, X_valid: Any) -> Run:
        if (fitted := self._estimator if fitted is None else fitted) is None:
            raise MissingRowsError(
                "The model was not pickled with the callback: call aggregate(model)."
            )
        if X_valid is None and self.valid is None:
            raise MissingRowsError("A Pool does not survive pickling. Pass it again, as X_valid=.")
        given = (self._given or _as_rows(self.valid)) if X_valid is None else Rows(X_valid)
        X, y = given.X if isinstance(given.X, tuple) else (given.X, given.y)
        contents = replace(self._contents, X=X, y=self._contents.y if y is None else y)
        pool = self._pool
        if isinstance(X, catboost.Pool) and X.has_label():
            contents, pool = replace(given, X=X), X  # its own, whatever the order of its rows
        elif isinstance(X, catboost.Pool) and np.size(X.get_baseline()):
            contents = replace(contents, offset=None)
        rows = local_rows(self._trained(fitted), contents, self._options.memory_limit)
        rows.trees = rows.trees.having(learned=self._learned(rows))
        logged, rounds = None, rows.trees.n_rounds
        is_complete = len(self._scores) >= max(rounds, self._round) - self._facts["inherited"]
        if self._follows_log and is_complete:
            logged = [self._sign * self._scores.get(r, np.nan) for r in range(1, rounds + 1)]
        options = replace(self._options, metric=self._metric)
        run = replay(rows, options, self._test, logged, pool, self._patience, not self._guards_rows)
        if self._follows_log or X_valid is not None or fitted is not self._estimator:
            self._require_logged(rows, pool)
        return run

    def _trained(self, fitted: Any) -> Trees:
        trees = CatBoostTrees.from_fitted(fitted, self._round)
        cut = trees.n_rounds < self._round
        unseen = trees.n_rounds - self._round  # a stopper listed before us hides the last round
        if unseen > 1 or (cut and not fitted.get_all_params()["use_best_model"]):
            raise ValueError(
                f"This model has {trees.n_rounds} rounds, but the callback saw {self._round}. "
                "Pass the model that was trained with it."
            )
        seen = list(self._scores.values())
        log = seen and (fitted.get_evals_result() or {}).get(self._name, {}).get(self._logged_name)
        if log and (len(log) < len(seen) or not np.allclose(log[: len(seen)], seen, 1e-6, 0, True)):
            raise ValueError(
                "This model is from another run than the callback recorded. Pass the model that "
                "was trained with it."
            )
        if cut:
            warn(
                f"CatBoost kept {trees.n_rounds} of the {self._round} rounds it trained, so only "
                "those are blended. Most of the gain comes from rounds past the best one: train "
                "with use_best_model=False."
            )
        facts = dict(self._facts)
        return trees.with_schema(facts.pop("schema", trees.recipe.schema)).having(**facts)

    def _require_logged(self, rows: Partition, pool: Any) -> None:
        """Other rows, another model or a metric that we misread would not give the logged score."""
        round = max((each for each in self._scores if each <= rows.trees.n_rounds), default=None)
        if round is None or (metric := rows.trees.reference_metric(pool)) is None:
            return
        value = metric.function(next(rows.margins([round])), rows.targets, IDENTITY)
        if np.isfinite(logged := self._scores[round]) and not np.isclose(value, logged, rtol=1e-3):
            raise ValueError(
                f"In round {round} the log has {logged:g} for {self._logged_name}, not {value:g}. "
                "Pass the model that was trained with the callback, and as X_valid the validation "
                "rows in their order. If they are, that metric is not supported: give the callback "
                "metric=."
            )
