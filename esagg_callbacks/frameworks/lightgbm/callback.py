"""Reading a run of `lgb.train` or `lgb.cv`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import lightgbm as lgb
import numpy as np

from ...core.checks import Array, flat_column
from ...core.folds import fold_shares
from ...core.recorder import Checkpoint
from ...core.scoring import Objective
from ...core.stopping import Progress
from ...core.targets import Targets, encode_labels, join_targets, make_targets
from ...trees.schema import Schema
from ...trees.tables import as_table, is_pandas
from ..trees import Trees
from ..watcher import (
    DISTRIBUTED,
    FoldState,
    Watcher,
    Wishes,
    caller_locals,
    choose_validation,
    is_rebuilt_copy,
    script_metric,
    training_locals,
)
from .fold import LiveFold, cached_scores
from .model import LightGBMTrees, dataset_contents, dataset_features, outline_of
from .objectives import (
    as_trained,
    balanced,
    evaluated_by_lightgbm,
    first_metric_name,
    is_own_metric,
    metric_of,
    with_class_weights,
)

# Past these, a float64 probability no longer tells the margin it came from.
_HIGHEST_LOGIT = 34.0
_LOWEST_LOGIT = -700.0

_STOPPER = type(lgb.early_stopping(1))
_OWN_CALLBACKS = (_STOPPER, type(lgb.log_evaluation()), type(lgb.record_evaluation({})))


class LightGBMWatcher(Watcher):
    def __init__(self, env: Any, wishes: Wishes) -> None:
        self.env, self.model = env, env.model
        boosters = env.model.boosters if isinstance(env.model, lgb.CVBooster) else [env.model]
        first = boosters[0]
        outline = outline_of(first)
        if first._network or int(outline.parameters["num_machines"]) > 1:
            first.free_network()  # left open, it would hang this worker's next training run
            raise ValueError(DISTRIBUTED)
        dart = outline.parameters["boosting"] == "dart"
        names = "feval callbacks_after_iter" + " keep_training_booster" * (first is env.model)
        script = training_locals("lightgbm.engine", "train cv", names)
        self._fit = caller_locals("lightgbm.sklearn", "fit", "self X train_set") or {}
        if self._fit.get("train_set") is not first.train_set:  # its callback runs this training
            self._fit = {}
        place = self._choose_set(first, wishes.valid_name, dart)
        sets = [booster.valid_sets[place] for booster in boosters]
        contents = [dataset_contents(each)._replace(y=self._labels(each)) for each in sets]
        training = dataset_contents(first.train_set)
        _check_validation_set(first.valid_sets[place], first.train_set)
        # A Dataset that has been used with init_model is left with zeros.
        needs_offset = training.offset is not None and bool(np.any(training.offset))
        if needs_offset and contents[0].offset is None:
            raise ValueError("The training set has an init_score, but the validation set has none.")
        self._offsets = [c.offset for c in contents]
        facts = LightGBMTrees(outline).with_checked_link(None).facts
        self._parts = [
            as_trained(make_targets(c.y, c.sample_weight, c.group), facts.objective)
            for c in contents
        ]
        # The training rows are LightGBM's to check: it takes negative weights, for one.
        trained = as_trained(Targets(training.y, training.sample_weight), facts.objective)
        self.targets = join_targets(self._parts)
        self.outputs, self._native_link = facts.outputs, facts.objective.link
        objective = balanced(
            facts.objective, outline, lambda: trained.class_counts(max(facts.outputs, 2))
        )
        objective = _with_implied_class_weights(objective, trained, self.targets, facts.outputs)
        self.objective = objective.with_loss(wishes.loss, facts.outputs)
        schema = _schema(facts.schema, self.objective, first.train_set, self._fit)
        self.labels = schema.labels
        changes = {"objective": self.objective, "needs_offset": needs_offset, "schema": schema}
        self.folds = [LiveFold(booster, place, dart, changes) for booster in boosters]

        pairs = [
            (b.train_set.used_indices, s.used_indices) for b, s in zip(boosters, sets, strict=True)
        ]
        self.shares = [1.0] if first is env.model else fold_shares(pairs)

        self._follow(outline, script["feval"], wishes)
        if not np.array_equal(contents[0].y, sets[0].get_label()):
            self._follow_own_labels()
        self._fit = {}
        callbacks = script["callbacks_after_iter"]
        self._stoppers = [c for c in callbacks if isinstance(c, _STOPPER) and not dart]
        self._cuts = first is env.model and not script["keep_training_booster"]
        self._strangers = any(
            type(c) not in _OWN_CALLBACKS and c is not wishes.callback for c in callbacks
        )
        self._best_results: tuple[int, Any] = (env.iteration, env.evaluation_result_list)

    def _labels(self, dataset: lgb.Dataset) -> Array:
        """Numbered as in training. LightGBM 4.7 hands `eval_y` on without encoding it."""
        labels, wrapper, given = dataset.get_label(), self._fit.get("self"), self._fit.get("eval_y")
        if not isinstance(wrapper, lgb.LGBMClassifier) or given is None:
            return labels
        for each in map(flat_column, given if isinstance(given, tuple) else (given,)):
            numeric = each.dtype.kind in "biuf" and wrapper._classes.dtype.kind in "biuf"
            if (
                numeric
                and np.isin(each, wrapper._classes).all()
                and np.array_equal(each.astype("f"), labels)
            ):
                return encode_labels(each, wrapper._classes)
        return labels

    def _follow_own_labels(self) -> None:
        if self.metric is not None and not self.metric.any_rows:
            raise ValueError(
                "LightGBM does not encode the labels in eval_y, so the metric function is given "
                "wrong ones. Number the classes from 0, or pass eval_set=."
            )
        self.follows_log, self.reference = False, None

    def _choose_set(self, booster: lgb.Booster, wanted: str | None, dart: bool) -> int:
        names, sets = list(booster.name_valid_sets), list(booster.valid_sets)
        if any(result[0] == booster._train_data_name for result in self.env.evaluation_result_list):
            names, sets = [*names, booster._train_data_name], [*sets, booster.train_set]

        def is_training(place: int) -> bool:
            if sets[place] is booster.train_set:
                return True
            ours, theirs = self._labels(sets[place]), booster.train_set.get_label()
            # Under DART, reading the training scores would change the run.
            scores = (cached_scores(booster, each) for each in (() if dart else (place, -1)))
            return is_rebuilt_copy(ours, theirs, scores)

        how = "valid_sets=[...], or eval_set= to a scikit-learn estimator"
        place = choose_validation(names, is_training, wanted, how)
        self.valid_name = names[place]
        return place

    def _follow(self, outline: Any, feval: Any, wishes: Wishes) -> None:
        """Settle on the metric: the user's, else the first one logged that is not the default."""
        built_in = first_metric_name(outline)
        self.metric, self._logged_name = wishes.metric, built_in
        own = self._logged_name is None or is_own_metric(self._logged_name, outline)
        stated_first = self._logged_name and outline.parameters["first_metric_only"] == "1"
        if wishes.metric is None and own and feval and not stated_first:
            self._follow_function(feval if callable(feval) else feval[0])
        elif wishes.metric is None and not own:
            self.metric = metric_of(str(self._logged_name), outline)
        loss = self.objective.loss
        assert loss is not None
        differs = wishes.loss is not None or loss.is_weighted or loss.name == "one_vs_all"
        self.follows_log = (
            wishes.metric is None
            and self._logged_name is not None
            and (self.metric is not None or not differs)
            # Under a custom objective, LightGBM's built-in metrics see margins without their link.
            and (self.objective.link == self._native_link or self._logged_name != built_in)
        )
        if self.follows_log and built_in is not None and self._logged_name == built_in:
            if built_in == "auc_mu" and (costs := outline.parameters["auc_mu_weights"]):
                _require_balanced_costs(np.array(costs.split(","), float), self.outputs)
            self.reference = evaluated_by_lightgbm(built_in, outline)

    def _follow_function(self, function: Any) -> None:
        def first_result(dataset: lgb.Dataset, scores: Array) -> Any:
            result = function(scores, dataset)
            return result[0] if isinstance(result, list) else result

        def evaluate(dataset: lgb.Dataset, margins: Array) -> float:
            return float(first_result(dataset, link(margins))[1])

        link = self._native_link
        name, _, maximize = first_result(self.folds[0].dataset, self.folds[0].scores())
        evaluators = [partial(evaluate, fold.dataset) for fold in self.folds]
        self.metric = script_metric(name, bool(maximize), evaluators, list(map(len, self._parts)))
        self._logged_name = name

    def current_round(self) -> int:
        return max(fold.booster.current_iteration() for fold in self.folds)

    def logged_score(self) -> float:
        wanted, joined = (
            (self.valid_name, self._logged_name),
            f"{self.valid_name} {self._logged_name}",
        )
        for dataset, name, value, maximize, *_ in self.env.evaluation_result_list:
            if (dataset, name) == wanted or (dataset, name) == ("cv_agg", joined):
                return float(-value if maximize else value)
        raise ValueError(f"LightGBM did not log {self._logged_name!r}. Pass metric=.")

    def is_readable(self) -> bool:
        return self.folds[0].is_training

    def capture(self) -> Array:
        return np.concatenate([fold.scores() for fold in self.folds])

    def with_margins(self, checkpoint: Checkpoint) -> Checkpoint:
        link = self._native_link
        with np.errstate(all="ignore"):
            margins = link.inverse(checkpoint.margins)
        exact = link.name not in ("sigmoid", "softmax") or (
            margins.min() * link.scale >= _LOWEST_LOGIT
            and margins.max() * link.scale <= _HIGHEST_LOGIT
        )
        return checkpoint._replace(margins=margins, exact=bool(exact))

    def fold_targets(self) -> list[Targets]:
        return self._parts

    def validation_rows(self, X_valid: Any) -> list[tuple[Any, Any]] | None:
        found, width = [], self.folds[0].dataset.num_feature()
        for fold, offset in zip(self.folds, self._offsets, strict=True):
            rows = fold.dataset.used_indices
            if (X := dataset_features(fold.dataset if X_valid is None else X_valid, width)) is None:
                return None
            X = as_table(X)
            if X_valid is not None and rows is not None and X.shape[0] > max(rows):
                X = X.take(np.asarray(rows))  # the rows that were given to `cv`
            found.append((X, offset))
        return found

    def states(self) -> list[FoldState]:
        return [fold.state() for fold in self.folds]

    def trees(self) -> list[Trees]:
        return [fold.trees() for fold in self.folds]

    def note_best(self) -> None:
        self._best_results = self.env.iteration, self.env.evaluation_result_list

    def ends_run(self) -> bool:
        """Whether this is the last round, and no other stopper is there to name the best one."""
        last = self.env.iteration == self.env.end_iteration - 1
        return last and not self.folds[0].dart and not any(s.best_iter for s in self._stoppers)

    def another_may_stop(self) -> bool:
        """Whether LightGBM's own early stopping, which runs after us, can end this round."""
        env = self.env
        return any(
            env.iteration == env.end_iteration - 1
            or env.iteration - min(stopper.best_iter, default=env.iteration)
            >= stopper.stopping_rounds
            for stopper in self._stoppers
        )

    def keep_trees(self, scheduled: bool, ending: bool) -> None:
        """When any callback stops a run, LightGBM deletes the trees after the best round."""
        if self._cuts and (ending or (scheduled and self._strangers)):
            self.folds[0].keep_trees()

    def stop(self, progress: Progress) -> None:
        iteration, results = self._best_results
        if self.folds[0].dart:  # its best round is not a prefix, so it stays whole
            iteration, results = self.env.iteration, self.env.evaluation_result_list
        raise lgb.callback.EarlyStopException(iteration, results)


def _schema(
    schema: Schema, objective: Objective, training: lgb.Dataset, fit: dict[str, Any]
) -> Schema:
    """With what only the training frame and a scikit-learn wrapper know."""
    if schema.unplaced and is_pandas(X := fit.get("X", training.data)):
        schema = schema.settled_by(as_table(X))
    if isinstance(fit.get("self"), lgb.LGBMClassifier) and objective.task != "regression":
        return replace(schema, labels=fit["self"]._classes)  # `classes_` raises until it is fitted
    return schema


def _require_balanced_costs(costs: Array, classes: int) -> None:
    if np.ptp(costs.reshape(classes, classes).sum(axis=1)) > 1e-9:
        raise ValueError(
            "With auc_mu_weights whose rows have different sums, 'auc_mu' needs raw scores, and a "
            "callback sees only probabilities. Pass metric=, or call esagg_callbacks.aggregate."
        )


def _check_validation_set(valid: lgb.Dataset, training: lgb.Dataset) -> None:
    """LightGBM itself goes on in silence in both cases."""
    ours, theirs = valid.get_feature_name(), training.get_feature_name()
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise ValueError(
            f"The validation set has its columns in the order {ours}, but the training set has "
            f"{theirs}. LightGBM matches a Dataset's columns by position: reorder them."
        )
    if np.abs(valid.get_label()).max() >= 1e37:  # what LightGBM puts for infinity
        raise ValueError("Some of the validation labels are infinite. Drop those rows.")


def _with_implied_class_weights(
    objective: Objective, training: Targets, valid: Targets, outputs: int
) -> Objective:
    """`class_weight=` reaches LightGBM as training weights that depend on the class alone.

    Weights that undo a downsampling look the same, but leave the weighted training rows, and not
    the unweighted ones, in the validation set's proportions.
    """
    classes = max(outputs, 2)
    if objective.name not in ("binary", "multiclass", "multiclassova"):
        return objective
    if training.weight is None or valid.weight is not None:
        return objective
    labels, counts = training.y.astype(int), training.class_counts(classes)
    totals = np.bincount(labels, training.weight, classes)
    means = np.where(counts > 0, totals / np.maximum(counts, 1), 1)
    seen = valid.class_counts(classes) / len(valid)
    plain, weighted = (np.abs(n / n.sum() - seen).sum() for n in (counts, totals))
    if np.allclose(means[labels], training.weight) and plain < weighted:
        return with_class_weights(objective, means)
    return objective
