"""Reading a CatBoost run. It shows a callback no margins, so they are replayed afterwards."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import catboost
import numpy as np

from ...core.checks import Array, flat_column
from ...core.links import Link
from ...core.metrics import Metric
from ...core.targets import Targets, make_targets
from ...trees.tables import is_pandas
from ..trees import Carried
from ..watcher import Transient, Wishes, choose_validation, training_locals
from .features import schema_of, with_spellings_of
from .model import CatBoostTrees, pool_contents
from .objectives import CUSTOM, described, is_maximized, metric_of, objective_of

_HOW = "eval_set= to fit, and the same rows to the callback"


def split_valid(valid: Any) -> tuple[Any, Any]:
    if isinstance(valid, catboost.Pool):
        return valid, None
    if isinstance(valid, tuple | list) and len(valid) == 2:
        return valid[0], valid[1]
    raise TypeError(f"valid must be a Pool or a pair (X, y), got {type(valid).__name__}.")


def _same_labels(a: Any, b: Any) -> bool:
    a, b = flat_column(a), flat_column(b)
    if a.shape != b.shape:
        return False
    try:
        return bool(
            np.allclose(a.astype(float), b.astype(float), rtol=1e-6, atol=0, equal_nan=True)
        )
    except ValueError:
        return bool((a.astype(str) == b.astype(str)).all())


class CatBoostWatcher:
    """Follows the logged metric, which is all that the stopping rule needs."""

    def __init__(self, info: Any, wishes: Wishes) -> None:
        script = training_locals(
            "catboost.core", "_train", "self params train_pool test_pool init_model"
        )
        params, train = script["params"], script["train_pool"]
        self.inherited = script["init_model"].tree_count_ if script["init_model"] else 0
        self.estimator = Transient(script["self"])
        self.pool = Transient()  # the validation set as CatBoost scored it
        self.scores: dict[int, float] = {}
        self.iteration = 0
        self.needs_offset = bool(np.size(train.get_baseline()))
        self.schema = schema_of(train)
        given = training_locals("catboost.core", "_fit", "X")["X"]
        if is_pandas(given) or isinstance(given, list | np.ndarray):
            self.schema = with_spellings_of(self.schema, given)
        objective = objective_of(params).with_loss(wishes.loss, 1)

        X, y = split_valid(wishes.valid)
        self._contents = pool_contents(X) if y is None else Carried(y)
        if self._contents.y is None:
            raise ValueError("The validation Pool has no labels.")
        if np.asarray(self._contents.y).dtype.kind == "f":
            censored = objective.task == "survival"
            make_targets(self._contents.y, censored=censored, gaps=objective.allows_gaps)
        self.valid_name = self._choose_set(X, train, list(script["test_pool"] or []), wishes)
        if self.needs_offset and self._contents.offset is None:
            raise ValueError("The training Pool has a baseline, but the validation set has none.")

        user_metric = params.get("eval_metric")
        self.metric = wishes.metric
        if user_metric is not None and described(user_metric) == CUSTOM:
            self._name, maximize = type(user_metric).__name__, bool(user_metric.is_max_optimal())
            function = partial(_evaluated_by_object, user_metric)
            self.metric = self.metric or Metric(self._name, function, maximize)
        elif self.valid_name is not None:
            self._name = self._logged_name(info.metrics[self.valid_name], params)
            maximize = is_maximized(self._name)
        followed = self.metric if described(user_metric or "") == CUSTOM else metric_of(params)
        on_classes = objective.loss is not None and objective.loss.on_classes
        self.guards_probabilities = on_classes and followed is not None and not followed.is_loss
        self._sign = -1 if self.valid_name is not None and maximize else 1
        self.follows_log = self.valid_name is not None and wishes.metric is wishes.loss is None

    def _choose_set(self, X: Any, train: Any, evals: list[Any], wishes: Wishes) -> str | None:
        """The name under which CatBoost logs our validation set, if it does."""
        pool = X if isinstance(X, catboost.Pool) else None
        names = [f"validation_{i}" for i in range(len(evals))] if len(evals) > 1 else ["validation"]
        places = [i for i, other in enumerate(evals) if other is X] or [
            i for i, other in enumerate(evals) if _same_labels(other.get_label(), self._contents.y)
        ]

        def is_training(candidate: Any) -> bool:
            return candidate is train or (candidate.shape == train.shape and candidate == train)

        if not places:
            if pool is not None:
                choose_validation(["valid"], lambda _: is_training(pool), None, _HOW)
            if evals:
                raise ValueError(f"The callback's validation set is not in eval_set. Pass {_HOW}.")
            if wishes.stops:
                choose_validation([], bool, None, _HOW)
            return None
        listed = [names[i] for i in places]
        chosen = choose_validation(
            listed, lambda i: is_training(evals[places[i]]), wishes.valid_name, _HOW
        )
        self.pool = Transient(evals[places[chosen]])
        if pool is None:  # a pair carries no weights, groups or baseline, but its eval_set may
            self._contents = pool_contents(evals[places[chosen]])._replace(y=self._contents.y)
        return listed[chosen]

    @staticmethod
    def _logged_name(logged: dict[str, Any], params: dict[str, Any]) -> str:
        """CatBoost respells parameters, and may log a metric with and without weights."""
        wanted = described(params.get("eval_metric") or params.get("loss_function", "RMSE"))
        kind = wanted.partition(":")[0]
        extra = {described(m).partition(":")[0] for m in np.ravel(params.get("custom_metric", []))}
        same_kind = [name for name in logged if name.partition(":")[0] == kind]
        rest = [name for name in logged if name.partition(":")[0] not in extra]
        shared = set(wanted.replace(":", ";").split(";"))
        return max(
            same_kind or rest or list(logged),
            key=lambda name: (name == wanted, len(shared & set(name.replace(":", ";").split(";")))),
        )

    @property
    def rounds(self) -> int:
        return int(self.inherited + self.iteration)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"schema": None, "estimator": Transient(), "pool": Transient()} | state)

    def check_test(self, X: Any, offset: Any) -> None:
        pool = X if isinstance(X, catboost.Pool) else None
        rows, count = (X if pool is not None else self.schema.match(X)).shape
        if not rows:
            raise ValueError("it has no rows.")
        self.schema.check_count(count)
        if (
            self.needs_offset
            and offset is None
            and not (pool is not None and np.size(pool.get_baseline()))
        ):
            raise ValueError("the training Pool has a baseline, so pass test_offset=.")

    def observe(self, info: Any) -> float | None:
        """This round's score, if CatBoost computed one: `metric_period` makes it skip rounds."""
        self.iteration = info.iteration
        if self.valid_name is None:
            return None
        values = info.metrics[self.valid_name][self._name]
        if len(values) <= len(self.scores):
            return None
        self.scores[self.rounds] = self._sign * values[-1]
        return self.scores[self.rounds]

    def finish(self, fitted: Any, valid: Any, given: bool) -> tuple[CatBoostTrees, Any, Carried]:
        """The fitted model, the validation features, and what goes with them.

        `given` says that `valid` came as X_valid=, and so may be other rows.
        """
        trees = CatBoostTrees.from_fitted(fitted, self.rounds)
        trees = trees.with_schema(self.schema or trees.facts.schema)
        cut = trees.n_rounds < self.rounds
        unseen = trees.n_rounds - self.rounds  # a stopper listed before us hides the last round
        if unseen > 1 or (cut and not fitted.get_all_params()["use_best_model"]):
            raise ValueError(
                f"This model has {trees.n_rounds} rounds, but the callback saw {self.rounds}. "
                "Pass the model that was trained with it."
            )
        log = (
            (fitted.get_evals_result() or {})
            .get(self.valid_name, {})
            .get(getattr(self, "_name", ""))
        )
        seen = self._sign * np.array(list(self.scores.values()))
        if log and not (
            len(log) >= len(seen) and np.allclose(log[: len(seen)], seen, 1e-6, 0, True)
        ):
            raise ValueError(
                "This model is from another run than the callback recorded. Pass the model that "
                "was trained with it."
            )
        if cut:
            warnings.warn(
                f"CatBoost kept {trees.n_rounds} of the {self.rounds} rounds it trained, so only "
                "those are blended. Most of the gain comes from rounds past the best one: train "
                "with use_best_model=False.",
                stacklevel=4,
            )
        trees = trees.having(needs_offset=self.needs_offset)
        X, y = (
            valid
            if isinstance(valid, tuple) or (not given and isinstance(valid, list))
            else (valid, None)
        )
        contents = self._contents
        if isinstance(X, catboost.Pool) and X.has_label():
            contents = Carried()  # its own, whatever the order of its rows
        elif isinstance(X, catboost.Pool) and np.size(X.get_baseline()):
            contents = contents._replace(offset=None)
        elif given and y is not None:
            contents = contents._replace(y=y)
        return trees, X, contents

    def require_logged(self, trees: CatBoostTrees, X: Any, offset: Any, targets: Targets) -> None:
        """Other rows, another model or a metric that we misread would not give the logged score."""
        round = max((each for each in self.scores if each <= trees.n_rounds), default=None)
        pool = X if isinstance(X, catboost.Pool) and X.has_label() else self.pool.value
        if round is None or (metric := trees.reference_metric(pool)) is None:
            return
        margins = next(trees.staged(trees.prepare(X, offset), [trees.prefix(round)]))
        value = metric.function(margins, targets, trees.facts.objective.link)
        if np.isfinite(logged := self.logged(round)[1]) and not np.isclose(
            value, logged, rtol=1e-3
        ):
            raise ValueError(
                f"In round {round} CatBoost logged {self._name} as {logged:g}, not {value:g}. "
                "Pass the model that was trained with the callback, and as X_valid the validation "
                "rows in their order. If they are, that metric is not supported: give the callback "
                "metric=."
            )

    def logged(self, round: int) -> tuple[str, float]:
        return self._name, self._sign * self.scores[round]

    def logged_scores(self, rounds: int) -> list[float] | None:
        """The score of every round, if the log has them all and they are the metric's."""
        if not self.follows_log or len(self.scores) < max(rounds, self.rounds) - self.inherited:
            return None
        return [self.scores.get(round, np.nan) for round in range(1, rounds + 1)]


def _evaluated_by_object(metric: Any, margins: Array, targets: Targets, link: Link) -> float:
    approxes = margins.reshape(len(margins), -1).T
    return float(metric.get_final_error(*metric.evaluate(approxes, targets.y.T, targets.weight)))
