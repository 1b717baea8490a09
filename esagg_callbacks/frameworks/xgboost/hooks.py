"""XGBoost's callback: its hooks, and what they read from `xgb.train` or `xgb.cv`."""

from __future__ import annotations

import copy
import json
import weakref
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...callback.base import SHARED
from ...callback.inspection import DISTRIBUTED, choose_validation, function_metric, is_rebuilt_copy
from ...callback.live import LiveCallback
from ...callback.training_rows import TrainingRows
from ...core.checkpoints.folds import fold_shares
from ...core.checks import Array
from ...core.docstrings import documented
from ...core.loss import Link, Metric, Targets
from ...core.loss.targets import make_targets
from ...exceptions import UnsupportedError, public
from ...trees import Prefix, Trees
from ...trees.protocol import checked_link
from . import scoring
from .autolog import Autologger
from .boosters import predicted
from .capture import (
    contents_of,
    fold_rows,
    recipe_of_run,
    running_call,
    splits_of,
    tree_settings,
    wrapper_features,
)
from .document import BLEND_MARK, content_of, dart_weights
from .library import xgb
from .trees import XGBoostTrees, own_output

if TYPE_CHECKING:
    from xgboost.callback import TrainingCallback
else:
    TrainingCallback = object  # registered as the real one once XGBoost is loaded

_HOW = "evals=[(valid, 'valid')], or eval_set= to a scikit-learn estimator"


@public
@documented
@dataclass(eq=False, repr=False)
class XGBoostCallback(LiveCallback, TrainingCallback):  # type: ignore[misc, unused-ignore]
    """Takes the place of early stopping in `xgb.train`, `xgb.cv` or an estimator's `callbacks`.

    Parameters
    ----------
    valid : DMatrix, optional
        The validation set, which is otherwise taken from `evals`.

    Examples
    --------
    >>> callback = esagg.XGBoostCallback()
    >>> wrapper = xgb.XGBRegressor(n_estimators=500, callbacks=[callback])
    >>> wrapper = wrapper.fit(X, y, eval_set=[(X_valid, y_valid)], verbose=False)
    >>> model = callback.aggregate()
    """

    framework = "xgboost"
    valid: xgb.DMatrix | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        xgb.callback.TrainingCallback.register(type(self))
        self._owner: Any = None  # the run that is allowed to call

    def before_training(self, model: Any) -> Any:
        if xgb.collective.is_distributed():
            raise UnsupportedError(DISTRIBUTED)
        self._owner = model
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if epoch == 0 and model is self._owner:
            with self._starting():
                self._start(model, evals_log)
        if not self._started or model is not self._owner or model is not self._model:
            raise RuntimeError(SHARED)
        self._step()
        if self._recorder.should_stop:
            self._log_stop(self._progress)
            self._name_best_round()
        return self._recorder.should_stop

    def after_training(self, model: Any) -> Any:
        """`model` may have been cut by `save_best`; we still hold the whole one."""
        if self._started and self._model is self._owner:
            if self._round() > self._progress.round:
                self._step()  # a stopper listed before us hid the last round
            if (self._patience is not None or self.in_place) and self._stopper is None:
                self._name_best_round()
            # Finishing forgets the run.
            logger, log, names_best = self._autologger, self._evals_log, self._stopper is None
            if self.in_place:
                model = self._blend_of(model)
            else:
                self._finish()
            if logger and names_best and model.attr("best_iteration") is not None:
                logger.end_on(model, log)
        self._owner = None
        return model

    def _blend_of(self, booster: xgb.Booster) -> xgb.Booster:
        """With the run's parameters, and a `best_iteration` that takes in all of its trees."""
        if (blend := self._final_blend()) is None:
            return booster
        trees, mark = blend
        native = trees.export(trees.recipe.note(trees.n_rounds))
        config = json.loads(booster.save_config())
        learner = config["learner"]
        learner["gradient_booster"] = tree_settings(learner)
        learner["learner_train_param"]["booster"] = "gbtree"  # DART's weights are in the leaves
        native.load_config(json.dumps(config))
        native.set_attr(best_iteration=str(trees.n_rounds - 1), **{BLEND_MARK: mark})
        native.set_attr(best_score=booster.attr("best_score"))
        return native

    def _name_best_round(self) -> None:
        """As XGBoost's own early stopping does."""
        best = max(self._logged.best_round, 1)
        logged = self._evals_log.get(self._name, {}).get(self._logged_name)
        score = logged[max(best - self._progress.round - 1, -len(logged))] if logged else np.nan
        self._model.set_attr(best_iteration=str(best - 1), best_score=str(np.ravel(score)[0]))

    def _start(self, model: Any, log: dict[str, Any]) -> None:
        """After the first round, when the booster knows its outputs and metrics."""
        self._model, self._evals_log, is_cv = model, log, hasattr(model, "cvfolds")
        self._booster = weakref.ref(model)
        call = running_call(is_cv)
        stoppers = (c for c in call["callbacks"] if isinstance(c, xgb.callback.EarlyStopping))
        self._stopper, train = next(stoppers, None), call["dtrain"]
        self._autologger = None if is_cv else Autologger.of(call)
        self._require_in_place(is_cv, self._stopper is not None)
        if is_cv:
            self._folds = [(fold.bst, fold.dtest) for fold in model.cvfolds]
            choose_validation(["train", "test"], lambda i: i == 0, self.valid_name, _HOW)
            self._name, self._shares = "test", fold_shares(splits := splits_of(call))
            self._fold_rows = fold_rows(call, splits, [data for _, data in self._folds])
        else:
            self._folds = [(model, self._choose_set(call["evals"] or [], train))]
            self._shares, self._fold_rows = [1.0], None
        booster, valid = self._folds[0]
        config = scoring.config_of(booster)
        contents = [contents_of(data) for _, data in self._folds]
        if contents[0].y is None:
            raise ValueError("The validation DMatrix has no labels.")
        recipe = recipe_of_run(booster, call, model.cvfolds[0].dtrain if is_cv else train, valid)
        if recipe.needs_offset and contents[0].offset is None:
            raise ValueError("The training set has a base_margin, but the validation set has none.")
        own = checked_link(recipe.objective, own_output(booster, recipe.outputs))
        self._recipe = recipe.knowing(objective=own.with_loss(self._options.loss, recipe.outputs))
        self._dart = scoring.uses_dropout(config)
        read = partial(make_targets, censored=own.task == "survival")
        self._fold_targets = [read(each.y, each.sample_weight, each.group) for each in contents]
        self._follow(config, call, own.link)

    def _rows_trained_on(self) -> list[TrainingRows]:
        def of(fold: tuple[Any, Any], train: xgb.DMatrix, valid: Targets) -> TrainingRows:
            def scores() -> tuple[Array, Array]:
                booster, data = fold
                margins = partial(predicted, booster, output_margin=True)
                return margins(train), margins(data)

            return TrainingRows(
                features(train), contents_of(train).y, features(fold[1]), valid.y, scores
            )

        def features(data: xgb.DMatrix) -> Any:
            return data if (X := wrapper_features(call, data)) is None else X

        call = running_call(is_cv := hasattr(self._model, "cvfolds"))
        sets = [fold.dtrain for fold in self._model.cvfolds] if is_cv else [call["dtrain"]]
        is_labelled = contents_of(sets[0]).y is not None  # a custom objective may do without
        return list(map(of, self._folds, sets, self._fold_targets)) if is_labelled else []

    def _choose_set(self, evals: list[Any], train: xgb.DMatrix) -> xgb.DMatrix:
        if self.valid is not None:
            if not isinstance(self.valid, xgb.DMatrix):
                raise TypeError(f"valid must be a DMatrix, got {type(self.valid).__name__}.")
            listed = [pair for pair in evals if pair[0] is self.valid]
            if not listed and isinstance(self.valid, xgb.QuantileDMatrix):
                raise ValueError("List a QuantileDMatrix in evals=, where XGBoost checks its bins.")
            evals = listed[:1] or [(self.valid, "")]

        def is_training(place: int) -> bool:
            data = evals[place][0]
            scores = (predicted(self._model, each, output_margin=True) for each in (data, train))
            return data is train or is_rebuilt_copy(data.get_label(), train.get_label(), scores)

        place = choose_validation([name for _, name in evals], is_training, self.valid_name, _HOW)
        data, self._name = evals[place]
        return data

    def _follow(self, config: scoring.Config, call: dict[str, Any], own_link: Link) -> None:
        """Settle on the metric: the user's, else the one that early stopping would follow."""
        stopper, logged = self._stopper, list(self._evals_log.get(self._name, {}))
        builtin = [metric["name"] for metric in config["metrics"]]
        last = (logged or builtin or [None])[-1]
        name = self._logged_name = (stopper and stopper.metric_name) or last
        objective = self._recipe.objective
        function = call["custom_metric"] or call.get("feval")  # older releases have both
        asked = dict(call["params"]).get("eval_metric") or call.get("metrics")

        def trained() -> Metric | None:
            is_theirs = name in builtin and scoring.is_builtin_metric(str(name))
            if name and function is not None and not is_theirs:
                raw = callable(call["obj"]) or bool(call.get("feval"))
                return self._function_metric(function, name, self._direction(name, call), raw)
            is_meant = asked or objective.task == "ranking" or objective.link.name == "step"
            return scoring.metric_of(name, config) if name and is_meant else None

        logs_loss = XGBoostTrees.logs_loss(objective.loss) and scoring.logs_its_loss(config, asked)
        metric, follows = self._options.followed(trained, logs_loss)
        # Where our link is not XGBoost's, its built-in metrics see the wrong scale.
        follows &= name in logged and not (objective.link != own_link and name in builtin)
        built_in = follows and name in builtin and (metric is None or metric.any_rows)
        reference = scoring.evaluated_by_xgboost(str(name), config) if built_in else None
        self._begin(objective, metric, follows, reference)

    def _direction(self, name: str, call: dict[str, Any]) -> bool:
        stated = call["maximize"] if self.maximize is None else self.maximize
        if stated is None and self._stopper is not None:
            # The user's own early stopping settles the direction when it first runs.
            probe = copy.deepcopy(self._stopper)
            probe.after_iteration(SimpleNamespace(set_attr=lambda **_: None), 0, self._evals_log)
            stated = probe.maximize
        if stated is None:
            raise ValueError(
                f"Is the custom metric {name!r} better high or low? Pass maximize=True or False."
            )
        return bool(stated)

    def _function_metric(self, function: Any, name: str, maximize: bool, raw: bool) -> Metric:
        def evaluate(data: xgb.DMatrix, margins: Array) -> float:
            if not raw and objective.name == "multi:softmax":
                margins = margins.argmax(axis=1)
            elif not raw and objective.name != "binary:logitraw":
                margins = objective.link(margins)
            result = function(margins.astype(np.float32), data)
            return float(dict(result if isinstance(result, list) else [result])[name])

        objective = self._recipe.objective
        evaluators = [partial(evaluate, data) for _, data in self._folds]
        return function_metric(name, maximize, evaluators, self._fold_targets)

    def _round(self) -> int:
        return int(self._folds[0][0].num_boosted_rounds())

    def _logged_score(self) -> float:
        value = self._evals_log[self._name][self._logged_name][-1]
        return float(value[0] if isinstance(value, tuple) else value)

    def _scores(self) -> Array:
        parts = [predicted(booster, data, output_margin=True) for booster, data in self._folds]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _states(self) -> list[Prefix]:
        rounds = self._round()
        if not self._dart:
            return [Prefix(rounds)] * len(self._folds)
        weights = (dart_weights(content_of(booster)) for booster, _ in self._folds)
        return [Prefix(rounds, 1.0, np.ones((rounds, 1)) if w is None else w) for w in weights]

    def _trees(self) -> list[Trees]:
        return [XGBoostTrees.from_fitted(booster, self._recipe) for booster, _ in self._folds]
