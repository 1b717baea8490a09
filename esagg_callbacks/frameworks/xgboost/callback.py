"""Reading a run of `xgb.train` or `xgb.cv`."""

from __future__ import annotations

import copy
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import xgboost as xgb

from ...core.checks import Array
from ...core.folds import fold_shares
from ...core.stopping import Progress
from ...core.targets import Targets, join_targets, make_targets
from ..trees import Facts, Trees, checked_link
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
from .document import dart_weights
from .features import missing_of, schema_of, with_categories_of
from .model import XGBoostTrees, dmatrix_contents, own_output, uses_dropout
from .objectives import (
    Config,
    config_of,
    evaluated_by_xgboost,
    is_builtin_metric,
    logs_its_loss,
    metric_of,
    objective_of,
    outputs_of,
)

_HOW = "evals=[(valid, 'valid')], or eval_set= to a scikit-learn estimator"


def accept_as_callback(kind: type) -> None:
    """XGBoost takes only instances of its own base class, which we cannot import up front."""
    xgb.callback.TrainingCallback.register(kind)


def _margins(booster: xgb.Booster, data: xgb.DMatrix) -> Array:
    return np.asarray(booster.predict(data, output_margin=True, validate_features=False))


def _fold_shares(folds: Any, data: xgb.DMatrix, count: int) -> list[float]:
    """`folds` is what `cv` takes: None, a splitter, pairs of rows, or each fold's test rows."""
    if hasattr(folds, "split"):
        folds = list(folds.split(X=np.arange(data.num_row()), y=data.get_label()))
    if folds is None or np.ndim(folds[0][0]) == 0:
        return [1 / count] * count
    return fold_shares(folds)


class XGBoostWatcher(Watcher):
    """Made after the first round, when the booster knows its outputs and metrics."""

    def __init__(self, model: Any, log: dict[str, Any], wishes: Wishes) -> None:
        self.model, self._log = model, log
        is_cv = hasattr(model, "cvfolds")
        names = "params dtrain obj maximize callbacks custom_metric "
        names += "metrics folds" if is_cv else "evals"
        script = training_locals("xgboost.training", "train cv", names)
        self.shares = [1.0]
        if is_cv:
            self.shares = _fold_shares(script["folds"], script["dtrain"], len(model.cvfolds))
            self._folds = [(fold.bst, fold.dtest) for fold in model.cvfolds]
            choose_validation(["train", "test"], lambda i: i == 0, wishes.valid_name, _HOW)
            self.valid_name, train = "test", model.cvfolds[0].dtrain
        else:
            train = script["dtrain"]
            self._folds = [(model, self._choose_set(script["evals"] or [], train, wishes))]
        booster, valid = self._folds[0]
        config = config_of(booster)
        contents = [dmatrix_contents(data) for _, data in self._folds]
        if contents[0].y is None:
            raise ValueError("The validation DMatrix has no labels.")
        needs_offset = bool(train.get_base_margin().size)
        if needs_offset and contents[0].offset is None:
            raise ValueError("The training set has a base_margin, but the validation set has none.")
        self.outputs, self._dart = outputs_of(config), uses_dropout(config)
        schema, own = schema_of(booster), objective_of(config, custom=callable(script["obj"]))
        own = checked_link(own, own_output(booster, Facts(own, self.outputs, schema)), "xgboost")
        self._native_link = own.link
        self.objective = own.with_loss(wishes.loss, self.outputs)
        self._facts = {
            "objective": self.objective,
            "needs_offset": needs_offset,
            "missing": missing_of([script["dtrain"], valid]),
        }
        fit = caller_locals("xgboost.sklearn", "fit", "X train_dmatrix") or {}
        frame = fit.get("X") if fit.get("train_dmatrix") is train else None
        self._schema = with_categories_of(schema, frame)
        censored = own.task == "survival"
        self._parts = [make_targets(*c[:3], censored=censored) for c in contents]
        self.targets = join_targets(self._parts)
        self._follow(config, script, wishes)

    @staticmethod
    def refuse_distributed() -> None:
        if xgb.collective.is_distributed():
            raise ValueError(DISTRIBUTED)

    def _choose_set(self, evals: list[Any], train: Any, wishes: Wishes) -> xgb.DMatrix:
        if wishes.valid is not None:
            if not isinstance(wishes.valid, xgb.DMatrix):
                raise TypeError(f"valid must be a DMatrix, got {type(wishes.valid).__name__}.")
            listed = [pair for pair in evals if pair[0] is wishes.valid]
            if not listed and isinstance(wishes.valid, xgb.QuantileDMatrix):
                raise ValueError("List a QuantileDMatrix in evals=, where XGBoost checks its bins.")
            evals = listed[:1] or [(wishes.valid, "")]

        def is_training(place: int) -> bool:
            data = evals[place][0]
            if data is train:
                return True
            scores = (_margins(self.model, each) for each in (data, train))
            return is_rebuilt_copy(data.get_label(), train.get_label(), scores)

        place = choose_validation([name for _, name in evals], is_training, wishes.valid_name, _HOW)
        data: xgb.DMatrix = evals[place][0]
        self.valid_name = evals[place][1]
        return data

    def _follow(self, config: Config, script: dict[str, Any], wishes: Wishes) -> None:
        """Settle on the metric: the user's, else the one that early stopping would follow."""
        stoppers = script["callbacks"]
        stopper = next((c for c in stoppers if isinstance(c, xgb.callback.EarlyStopping)), None)
        logged = list(self._log.get(self.valid_name, {}))
        builtin = [metric["name"] for metric in config["metrics"]]
        name = (stopper and stopper.metric_name) or (logged or builtin or [None])[-1]
        self.has_stopper = stopper is not None
        self.metric, self._logged_name = wishes.metric, name
        function = script["custom_metric"] or script.get("feval")  # older releases have both
        custom = callable(script["obj"])
        asked = dict(script["params"]).get("eval_metric") or script.get("metrics")
        if wishes.metric is None and name is not None:
            if function is not None and (name not in builtin or not is_builtin_metric(name)):
                stated = script["maximize"] if wishes.maximize is None else wishes.maximize
                maximize = self._direction(name, stated, stopper)
                self._follow_function(function, name, maximize, custom or bool(script.get("feval")))
            elif asked or self.objective.task == "ranking" or self.objective.link.name == "step":
                self.metric = metric_of(name, config)
        loss = self.objective.loss
        assert loss is not None
        differs = wishes.loss is not None or loss.is_weighted or not logs_its_loss(config, asked)
        # Where our link is not XGBoost's, its built-in metrics see the wrong scale.
        misread = self.objective.link != self._native_link and name in builtin
        usable = wishes.metric is None and name in logged and not misread
        self.follows_log = usable and (self.metric is not None or not differs)
        if self.follows_log and name in builtin and (self.metric is None or self.metric.any_rows):
            self.reference = evaluated_by_xgboost(name, config)

    def _direction(self, name: str, stated: bool | None, stopper: Any) -> bool:
        if stated is None and stopper is not None:
            # The script's own early stopping settles the direction when it first runs.
            probe = copy.deepcopy(stopper)
            probe.after_iteration(SimpleNamespace(set_attr=lambda **_: None), 0, self._log)
            stated = probe.maximize
        if stated is None:
            raise ValueError(
                f"Is the custom metric {name!r} better high or low? Pass maximize=True or False."
            )
        return stated

    def _follow_function(self, function: Any, name: str, maximize: bool, raw: bool) -> None:
        def evaluate(data: xgb.DMatrix, margins: Array) -> float:
            if raw or objective.name == "binary:logitraw":
                values = margins
            elif objective.name == "multi:softmax":
                values = margins.argmax(axis=1)
            else:
                values = objective.link(margins)
            result = function(values.astype(np.float32), data)
            return float(dict(result if isinstance(result, list) else [result])[name])

        objective = self.objective
        evaluators = [partial(evaluate, data) for _, data in self._folds]
        self.metric = script_metric(name, maximize, evaluators, list(map(len, self._parts)))

    def current_round(self) -> int:
        return int(self._folds[0][0].num_boosted_rounds())

    def logged_score(self) -> float:
        value = self._log[self.valid_name][self._logged_name][-1]
        sign = self.metric.sign if self.metric else 1
        return sign * float(value[0] if isinstance(value, tuple) else value)

    def capture(self) -> Array:
        parts = [_margins(booster, data) for booster, data in self._folds]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def fold_targets(self) -> list[Targets]:
        return self._parts

    def validation_rows(self, X_valid: Any) -> list[tuple[Any, Any]] | None:
        if X_valid is None or len(self._folds) > 1:
            return None
        own = isinstance(X_valid, xgb.DMatrix) and X_valid.get_base_margin().size
        return [(X_valid, None if own else dmatrix_contents(self._folds[0][1]).offset)]

    def states(self) -> list[FoldState]:
        rounds = self.current_round()
        if not self._dart:
            return [FoldState(rounds)] * len(self._folds)
        weights = (dart_weights(booster) for booster, _ in self._folds)
        return [FoldState(rounds, np.ones((rounds, 1)) if w is None else w) for w in weights]

    def trees(self) -> list[Trees]:
        return [
            XGBoostTrees.from_fitted(b, self._schema).having(**self._facts) for b, _ in self._folds
        ]

    def stop(self, progress: Progress) -> None:
        best = max(progress.best_round, 1)
        logged = self._log.get(self.valid_name, {}).get(self._logged_name)
        score = logged[max(best - progress.round - 1, -len(logged))] if logged else np.nan
        self.model.set_attr(best_iteration=str(best - 1), best_score=str(np.ravel(score)[0]))
