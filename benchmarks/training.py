"""One training run on each framework, with its own early stopping or with our callback."""

from __future__ import annotations

from typing import Any

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from protocol import MAX_ROUNDS, PATIENCE, Rows, Split

FRAMEWORKS = ("lightgbm", "xgboost", "catboost")


def lightgbm_params(split: Split, seed: int) -> dict[str, Any]:
    params = {"objective": split.task, "num_threads": 1, "verbose": -1, "seed": seed}
    return params | ({"num_class": split.n_classes} if split.task == "multiclass" else {})


def train_lightgbm(split: Split, seed: int, params: dict[str, Any], callback: Any) -> lgb.Booster:
    train = lgb.Dataset(split.train.X, split.train.y)
    valid = lgb.Dataset(split.valid.X, split.valid.y, reference=train)
    params = lightgbm_params(split, seed) | params
    return lgb.train(params, train, MAX_ROUNDS, valid_sets=[valid], callbacks=[callback])


def dmatrix(rows: Rows) -> xgb.DMatrix:
    return xgb.DMatrix(rows.X, rows.y, enable_categorical=True, nthread=1)


def train_xgboost(split: Split, seed: int, rate: float, callback: Any) -> xgb.Booster:
    params = {
        "regression": {"objective": "reg:squarederror"},
        "binary": {"objective": "binary:logistic"},
        "multiclass": {"objective": "multi:softprob", "num_class": split.n_classes},
    }[split.task] | {"eta": rate, "nthread": 1, "seed": seed}
    evals = [(dmatrix(split.valid), "valid")]
    train = dmatrix(split.train)
    return xgb.train(
        params, train, MAX_ROUNDS, evals=evals, verbose_eval=False, callbacks=[callback]
    )


def pool(rows: Rows) -> catboost.Pool:
    """CatBoost takes no missing category, so categories go in as their codes."""
    names = list(rows.X.select_dtypes("category"))
    X: pd.DataFrame = rows.X.assign(**{name: rows.X[name].cat.codes for name in names})
    return catboost.Pool(X, rows.y, cat_features=names, thread_count=1)


def train_catboost(split: Split, seed: int, rate: float, **fit_options: Any) -> catboost.CatBoost:
    kind = catboost.CatBoostRegressor if split.task == "regression" else catboost.CatBoostClassifier
    model = kind(
        iterations=MAX_ROUNDS,
        learning_rate=rate,
        thread_count=1,
        random_seed=seed,
        allow_writing_files=False,
        verbose=False,
    )
    return model.fit(pool(split.train), eval_set=pool(split.valid), **fit_options)


def early_stopping(
    framework: str, split: Split, seed: int, rate: float
) -> tuple[np.ndarray, int, int]:
    """Test predictions at the best round, that round, and the rounds trained."""
    if framework == "lightgbm":
        stopper = lgb.early_stopping(PATIENCE, verbose=False)
        booster = train_lightgbm(split, seed, {"learning_rate": rate}, stopper)
        best, predictions = booster.best_iteration, booster.predict(split.test.X, num_threads=1)
    elif framework == "xgboost":
        booster = train_xgboost(split, seed, rate, xgb.callback.EarlyStopping(rounds=PATIENCE))
        best = booster.best_iteration + 1
        predictions = booster.predict(dmatrix(split.test), iteration_range=(0, best))
    else:
        model = train_catboost(split, seed, rate, early_stopping_rounds=PATIENCE)
        best = model.tree_count_
        predict = model.predict if split.task == "regression" else model.predict_proba
        predictions = predict(pool(split.test), thread_count=1)
        if split.task == "binary":
            predictions = predictions[:, 1]
    return predictions, best, min(best + PATIENCE, MAX_ROUNDS)
