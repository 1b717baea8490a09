"""Generated data and native training runs for the speed and memory benchmarks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb

import esagg_callbacks as esagg

FEATURES = 20


def make_rows(task: str, rows: int, seed: int, features: int = FEATURES) -> tuple[Any, Any]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    z = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2:]).sum(axis=1) / 2 + rng.normal(size=rows)
    return X, {"regression": z, "binary": z > 0, "multiclass": np.digitize(z, [-1, 1])}[task] * 1


def as_frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X, columns=[f"x{place}" for place in range(X.shape[1])])


@dataclass
class Workload:
    """The frameworks' default trees, at a rate that puts the best round within the run."""

    framework: str
    task: str
    rounds: int
    threads: int
    classes: int = 3
    metric_period: int = 1  # CatBoost's

    def train(self, train: tuple[Any, Any], valid: tuple[Any, Any], **options: Any) -> Any:
        """Returns the booster; or, given options for a callback, the aggregate."""
        rate, several = min(30 / self.rounds, 0.3), self.task == "multiclass"
        classes = {"num_class": self.classes} if several else {}
        if self.framework == "lightgbm":
            callbacks = [esagg.LightGBMCallback(**options)] if options else []
            params = {"objective": self.task, "learning_rate": rate, "verbose": -1} | classes
            params |= {"num_threads": self.threads, "force_col_wise": True}
            sets = [lgb.Dataset(*train), lgb.Dataset(*valid)]
            booster = lgb.train(params, sets[0], self.rounds, sets[1:], callbacks=callbacks)
        elif self.framework == "xgboost":
            callbacks = [esagg.XGBoostCallback(**options)] if options else []
            objective = {"regression": "reg:squarederror", "binary": "binary:logistic"}
            params = {"objective": objective.get(self.task, "multi:softprob")} | classes
            params |= {"eta": rate, "nthread": self.threads}
            sets = [xgb.DMatrix(*rows, enable_categorical=True) for rows in (train, valid)]
            fit = {"evals": [(sets[1], "valid")], "verbose_eval": False}
            booster = xgb.train(params, sets[0], self.rounds, callbacks=callbacks, **fit)
        else:
            X = train[0]
            names = list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else None
            pool = catboost.Pool(*valid, cat_features=names, thread_count=self.threads)
            callbacks = [esagg.CatBoostCallback(pool, **options)] if options else []
            regression = self.task == "regression"
            booster = (catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier)(
                iterations=self.rounds,
                learning_rate=rate,
                thread_count=self.threads,
                metric_period=self.metric_period,
                use_best_model=False,
                allow_writing_files=False,
                logging_level="Silent",
            ).fit(*train, cat_features=names, eval_set=pool, callbacks=callbacks or None)
        return callbacks[0].aggregate(booster) if options else booster

    def predict(self, booster: Any, X: Any, rounds: int = 0, raw: bool = False) -> Any:
        """The framework's own fastest public call for values or probabilities."""
        if self.framework == "lightgbm":
            return booster.predict(X, num_iteration=rounds, raw_score=raw, num_threads=self.threads)
        if self.framework == "xgboost":
            kind = "margin" if raw else "value"
            return booster.inplace_predict(X, iteration_range=(0, rounds), predict_type=kind)
        kind = "RawFormulaVal" if raw or self.task == "regression" else "Probability"
        return booster.predict(X, kind, ntree_end=rounds, thread_count=self.threads)
