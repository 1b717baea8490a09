"""LightGBM's callback: its hook, and what that reads from `lgb.train` or `lgb.cv`."""

from __future__ import annotations

import weakref
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ...callback.base import SHARED
from ...callback.inspection import choose_validation, function_metric, is_rebuilt_copy
from ...callback.live import LiveCallback
from ...callback.training_rows import TrainingRows
from ...core.checkpoints.folds import FoldRows, fold_shares
from ...core.checkpoints.recorder import Checkpoint
from ...core.checks import Array
from ...core.docstrings import documented
from ...core.loss import Metric, Targets
from ...core.loss.targets import join_targets, make_targets
from ...exceptions import UnsupportedError, public
from ...model.run import Run
from ...trees import Prefix, Recipe, Trees
from ...trees.protocol import checked_link
from ...trees.tables import as_table
from . import scoring
from .autolog import Autologger
from .capture import Call, cached_scores, contents_of
from .datasets import check_validation_set, dataset_features
from .fold import LiveFold
from .library import lgb
from .model_text import ModelText
from .trees import LightGBMTrees, outline_of

# Past these, a float64 probability no longer tells the margin it came from.
_HIGHEST_LOGIT = 34.0
_LOWEST_LOGIT = -700.0


@public
@documented
class LightGBMCallback(LiveCallback):
    """Takes the place of `lgb.early_stopping` in `lgb.train`, `lgb.cv` or an estimator's `fit`.

    Examples
    --------
    >>> callback = esagg.LightGBMCallback()
    >>> sets = lgb.Dataset(X, y), [lgb.Dataset(X_valid, y_valid)]
    >>> booster = lgb.train({"verbose": -1}, sets[0], 500, sets[1], callbacks=[callback])
    >>> model = callback.aggregate()
    """

    framework = "lightgbm"
    _env: Any
    _folds: list[LiveFold]
    _cuts: bool  # LightGBM will cut the booster if the run is stopped
    _strangers: bool  # a callback of the user's may stop it at any round

    def __post_init__(self) -> None:
        super().__post_init__()
        self.order = 25  # after logging, and before early stopping, which would hide a round

    def __call__(self, env: Any) -> None:
        if self._take_in(env):
            self._log_stop(self._progress)
            self._end(env, lgb.callback.EarlyStopException(*self._best))

    def _take_in(self, env: Any) -> bool:
        """Whether the run is to end here."""
        if env.iteration == env.begin_iteration:
            with self._starting():
                self._start(env)
        if not self._started or self._env.model is not env.model:
            raise RuntimeError(SHARED)
        self._env = env
        for fold in self._folds:
            fold.parameters.append(dict(fold.booster.params))
        scheduled, last = self._step(), env.iteration == env.end_iteration - 1
        dart = self._folds[0].dart  # its best round is not a prefix, so it stays whole
        if self._logged.waited == 0 or dart:
            self._best = env.iteration, env.evaluation_result_list
        # LightGBM's own early stopping runs after us, and names the best round itself.
        others = [(min(s.best_iter), s.stopping_rounds) for s in self._stoppers if s.best_iter]
        at_cap = last and self._patience is not None and not dart and not others
        stopping = self._recorder.should_stop or at_cap or (last and self.in_place)
        ending = stopping or any(last or env.iteration - best >= wait for best, wait in others)
        if ending or last:
            self._hold_last()
        # When any callback stops a run, LightGBM deletes the trees after the best round.
        if self._cuts and (ending or (scheduled and self._strangers)):
            self._folds[0].keep_trees()
        return bool(stopping)

    def _end(self, env: Any, stop: Any) -> NoReturn:
        autologger = self._autologger  # which finishing forgets
        if self.in_place and (blend := self._final_blend()):
            trees, mark = blend
            text = trees.text.marked(mark).noted(trees.recipe.note(trees.n_rounds))
            env.model.model_from_string(str(text))
            stop.best_iteration = trees.n_rounds - 1
            if autologger is not None:
                autologger.end_on(self.aggregate(), env.evaluation_result_list)
        raise stop

    def _ending_in_place(self, callback: Any, env: Any) -> None:
        """Call one of the user's, which would otherwise stop the run without our hearing of it."""
        try:
            callback(env)
        except lgb.callback.EarlyStopException as stop:
            if self._env.iteration < env.iteration:
                self._take_in(env)
            self._end(env, stop)

    def _start(self, env: Any) -> None:
        self._env, self._best = env, (env.iteration, env.evaluation_result_list)
        self._booster, is_cv = weakref.ref(env.model), isinstance(env.model, lgb.CVBooster)
        first = (boosters := env.model.boosters if is_cv else [env.model])[0]
        outline = outline_of(first)
        call, dart = Call(first, outline, is_cv), outline.parameters["boosting"] == "dart"
        place = self._choose_set(first, call, dart)
        sets = [booster.valid_sets[place] for booster in boosters]
        check_validation_set(sets[0], first.train_set)
        contents = [replace(contents_of(each), y=call.labels_of(each)) for each in sets]
        trees = LightGBMTrees(outline)
        objective = checked_link(trees.recipe.objective, trees.own_output(None))
        self._link, self._offsets = objective.link, [each.offset for each in contents]
        targets = (make_targets(each.y, each.sample_weight, each.group) for each in contents)
        self._fold_targets = [scoring.as_trained(each, objective) for each in targets]
        valid = join_targets(self._fold_targets)
        recipe, trained = call.recipe(valid, env.begin_iteration)
        if recipe.needs_offset and contents[0].offset is None:
            raise ValueError("The training set has an init_score, but the validation set has none.")
        # Validation rows that have weights are judged by those.
        trees = trees.having(class_weights=recipe.class_weights if valid.weight is None else None)
        counts = partial(trained.class_counts, max(recipe.outputs, 2))
        loss = objective.loss and trees.class_weighted(objective.loss, counts)
        objective = replace(objective, loss=loss).with_loss(self._options.loss, recipe.outputs)
        trees = trees.having(recipe, objective=objective)
        recipe = (trees.with_labels(None) if objective.task == "regression" else trees).recipe
        self._folds = [LiveFold(booster, place, dart, recipe) for booster in boosters]
        self._shares, self._fold_rows = [1 / len(boosters)] * len(boosters), None
        if is_cv:
            self._place_folds(boosters, sets, call.all_rows.num_data())

        stopper = type(lgb.early_stopping(1))
        own = stopper, type(lgb.log_evaluation()), type(lgb.record_evaluation({}))
        self._stoppers: list[Any] = [each for each in call.callbacks if isinstance(each, stopper)]
        self._strangers = any(type(each) not in own for each in call.callbacks if each is not self)
        self._cuts = call.cuts
        self._autologger = Autologger.of(call, self._name, sets[0], valid, self._link, outline)
        self._require_in_place(is_cv, bool(self._stoppers))
        if self.in_place and not self._cuts:
            raise UnsupportedError(
                "A blend cannot be trained further by update, so in_place=True does not go with "
                "keep_training_booster=True. To go on from it, pass it as init_model."
            )
        if self.in_place:
            call.callbacks[:] = [
                each if each is self else partial(self._ending_in_place, each)
                for each in call.callbacks
            ]
        mislabelled = not np.array_equal(contents[0].y, sets[0].get_label())
        self._features_of = call.features
        self._follow(recipe, outline, call.feval, mislabelled)
        del self._features_of

    def _rows_trained_on(self) -> list[TrainingRows]:
        def of(fold: LiveFold, valid: Targets) -> TrainingRows:
            rows, link = contents_of(fold.booster.train_set), self._link
            y = scoring.as_trained(Targets(rows.y), fold.recipe.objective).y
            return TrainingRows(
                self._features_of(fold.booster.train_set),
                y,
                self._features_of(fold.dataset),
                valid.y,
                # Under DART, reading the training scores would change the run.
                None if fold.dart else lambda: (cached_scores(fold.booster, -1), fold.scores()),
                lambda scores: link.inverse(scores) - (0 if rows.offset is None else rows.offset),
            )

        return list(map(of, self._folds, self._fold_targets))

    def _place_folds(self, boosters: list[Any], sets: list[Any], total: int) -> None:
        trained = [booster.train_set.used_indices for booster in boosters]
        validated = [each.used_indices for each in sets]
        self._fold_rows = FoldRows(None, total)
        if None not in (*trained, *validated):  # `fpreproc` may have made new Datasets
            self._shares = fold_shares(list(zip(trained, validated, strict=True)))
            self._fold_rows = FoldRows(list(map(np.array, validated)), total)

    def _choose_set(self, booster: lgb.Booster, call: Call, dart: bool) -> int:
        names, sets = list(booster.name_valid_sets), list(booster.valid_sets)
        if any(result[0] == call.training_name for result in self._best[1]):
            names, sets = [*names, call.training_name], [*sets, booster.train_set]

        def is_training(place: int) -> bool:
            if sets[place] is booster.train_set:
                return True
            # Under DART, reading the training scores would change the run.
            scores = (cached_scores(booster, each) for each in (() if dart else (place, -1)))
            labels = call.labels_of(sets[place])
            return is_rebuilt_copy(labels, booster.train_set.get_label(), scores)

        how = "valid_sets=[...], or eval_set= to a scikit-learn estimator"
        place = choose_validation(names, is_training, self.valid_name, how)
        self._name = names[place]
        return place

    def _follow(self, recipe: Recipe, outline: ModelText, feval: Any, mislabelled: bool) -> None:
        """LightGBM's metric is the first one logged that is not the default."""
        objective, built_in = recipe.objective, scoring.first_metric_name(outline)
        own = built_in is None or scoring.is_own_metric(built_in, outline)
        stated_first = built_in and outline.parameters["first_metric_only"] == "1"
        by_function = own and feval and not stated_first

        def trained() -> Metric | None:
            if not by_function:
                return None if own else scoring.metric_of(str(built_in), outline)
            if mislabelled:
                raise UnsupportedError(
                    "LightGBM does not encode the labels in eval_y, so the metric function is "
                    "given wrong ones. Number the classes from 0, or pass eval_set=."
                )
            return self._function_metric(feval if callable(feval) else feval[0])

        metric, follows = self._options.followed(trained, LightGBMTrees.logs_loss(objective.loss))
        self._logged_name, reference = metric.name if by_function and metric else built_in, None
        # Under a custom objective, LightGBM's built-in metrics see margins without their link.
        if not by_function and (built_in is None or mislabelled or objective.link != self._link):
            follows = False
        if follows and not by_function:
            scoring.require_probabilities_suffice(str(built_in), outline)
            reference = scoring.evaluated_by_lightgbm(str(built_in), outline)
        self._begin(objective, metric, follows, reference)

    def _function_metric(self, function: Any) -> Metric:
        def first_result(dataset: lgb.Dataset, scores: Array) -> Any:
            result = function(scores, dataset)
            return result[0] if isinstance(result, list) else result

        def evaluate(dataset: lgb.Dataset, margins: Array) -> float:
            return float(first_result(dataset, link(margins))[1])

        link = self._link
        name, _, maximize = first_result(self._folds[0].dataset, self._folds[0].scores())
        evaluators = [partial(evaluate, fold.dataset) for fold in self._folds]
        return function_metric(name, bool(maximize), evaluators, self._fold_targets)

    def _read_run(self, fitted: Any, X_valid: Any) -> Run:
        first_fold = fitted.boosters[0] if isinstance(fitted, lgb.CVBooster) else fitted
        return super()._read_run(first_fold, X_valid)

    def _round(self) -> int:
        return max(fold.booster.current_iteration() for fold in self._folds)

    def _logged_score(self) -> float:
        wanted = (self._name, self._logged_name), ("cv_agg", f"{self._name} {self._logged_name}")
        for dataset, name, value, *_ in self._env.evaluation_result_list:
            if (dataset, name) in wanted:
                return float(value)
        raise UnsupportedError(f"LightGBM did not log {self._logged_name!r}. Pass metric=.")

    def _is_readable(self) -> bool:
        return self._folds[0].is_training

    def _scores(self) -> Array:
        return np.concatenate([fold.scores() for fold in self._folds])

    def _with_margins(self, checkpoint: Checkpoint) -> Checkpoint:
        with np.errstate(all="ignore"):
            margins, scale = self._link.inverse(checkpoint.margins), self._link.scale
        if self._link.name not in ("sigmoid", "softmax"):
            return checkpoint._replace(margins=margins, exact=True)
        exact = margins.min() * scale >= _LOWEST_LOGIT and margins.max() * scale <= _HIGHEST_LOGIT
        return checkpoint._replace(margins=margins, exact=bool(exact))

    def _validation_rows(self, X_valid: Any) -> list[tuple[Any, Any]] | None:
        found, width = [], self._folds[0].recipe.schema.count
        for fold, offset in zip(self._folds, self._offsets, strict=True):
            rows = fold.dataset.used_indices
            if (X := dataset_features(fold.dataset if X_valid is None else X_valid, width)) is None:
                return None
            X = as_table(X)
            if X_valid is not None and rows is not None and X.shape[0] > max(rows):
                X = X.take(np.asarray(rows))  # the rows that were given to `cv`
            found.append((X, offset))
        return found

    def _states(self) -> list[Prefix]:
        return [fold.state() for fold in self._folds]

    def _trees(self) -> list[Trees]:
        return [fold.trees() for fold in self._folds]
