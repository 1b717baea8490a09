"""One training run on each framework, as a user would write it."""

from __future__ import annotations

from typing import Any

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from protocol import MAX_ROUNDS, PATIENCE, QUANTILE, Rows, Split

import esagg_callbacks as esagg

FRAMEWORKS = ("lightgbm", "xgboost", "catboost")
REFIT_ROUNDS = 1.15  # times the best round


def lightgbm_params(split: Split, seed: int) -> dict[str, Any]:
    special = {
        "multiclass": {"num_class": split.n_classes},
        "quantile": {"alpha": QUANTILE},
        "count": {"objective": "poisson"},
    }
    params = {"objective": split.task, "num_threads": 1, "verbose": -1, "seed": seed}
    return params | special.get(split.task, {})


def train_lightgbm(split: Split, seed: int, params: dict[str, Any], callback: Any) -> lgb.Booster:
    train = lgb.Dataset(split.train.X, split.train.y)
    valid = lgb.Dataset(split.valid.X, split.valid.y, reference=train)
    params = lightgbm_params(split, seed) | params
    return lgb.train(params, train, MAX_ROUNDS, valid_sets=[valid], callbacks=[callback])


def dmatrix(rows: Rows) -> xgb.DMatrix:
    return xgb.DMatrix(rows.X, rows.y, enable_categorical=True, nthread=1)


def xgboost_params(split: Split, seed: int) -> dict[str, Any]:
    return {
        "regression": {"objective": "reg:squarederror"},
        "binary": {"objective": "binary:logistic"},
        "multiclass": {"objective": "multi:softprob", "num_class": split.n_classes},
    }[split.task] | {"nthread": 1, "seed": seed}


def train_xgboost(split: Split, seed: int, params: dict[str, Any], callback: Any) -> xgb.Booster:
    options = {"evals": [(dmatrix(split.valid), "valid")], "verbose_eval": False}
    params = xgboost_params(split, seed) | params
    return xgb.train(params, dmatrix(split.train), MAX_ROUNDS, callbacks=[callback], **options)


def features(framework: str, rows: Rows) -> pd.DataFrame:
    """CatBoost takes no missing category, so its categories go in as their codes."""
    names = rows.X.select_dtypes("category") if framework == "catboost" else ()
    return rows.X.assign(**{name: rows.X[name].cat.codes for name in names})


def pool(rows: Rows) -> catboost.Pool:
    names = list(rows.X.select_dtypes("category"))
    return catboost.Pool(features("catboost", rows), rows.y, cat_features=names, thread_count=1)


def catboost_model(split: Split, seed: int, params: dict[str, Any]) -> catboost.CatBoost:
    kind = catboost.CatBoostRegressor if split.task == "regression" else catboost.CatBoostClassifier
    quiet = {"thread_count": 1, "allow_writing_files": False, "verbose": False}
    return kind(**{"iterations": MAX_ROUNDS, "random_seed": seed} | quiet | params)


def train_catboost(split: Split, seed: int, params: dict[str, Any], **fit: Any) -> Any:
    model = catboost_model(split, seed, params)
    return model.fit(pool(split.train), eval_set=pool(split.valid), **fit)


def early_stopped(
    framework: str, split: Split, seed: int, params: dict[str, Any]
) -> tuple[Any, int]:
    """The model that the framework's own early stopping gives, and its best round."""
    if framework == "lightgbm":
        booster = train_lightgbm(split, seed, params, lgb.early_stopping(PATIENCE, verbose=False))
        return booster, booster.best_iteration
    if framework == "xgboost":
        stopper = xgb.callback.EarlyStopping(rounds=PATIENCE, save_best=True)
        booster = train_xgboost(split, seed, params, stopper)
        return booster, booster.best_iteration + 1
    model = train_catboost(split, seed, params, early_stopping_rounds=PATIENCE)
    return model, model.tree_count_


def aggregated(
    framework: str, split: Split, seed: int, params: dict[str, Any], **options: Any
) -> esagg.AggregatedBooster:
    if framework == "lightgbm":
        train_lightgbm(split, seed, params, callback := esagg.LightGBMCallback(**options))
    elif framework == "xgboost":
        train_xgboost(split, seed, params, callback := esagg.XGBoostCallback(**options))
    else:
        callback = esagg.CatBoostCallback(pool(split.valid))
        train_catboost(split, seed, params, use_best_model=False, callbacks=[callback])
    return callback.aggregate()


def refitted(
    framework: str, split: Split, seed: int, params: dict[str, Any], best: int
) -> tuple[Any, int]:
    """The same parameters on the training and validation rows, and the rounds trained."""
    rows, rounds = split.train_and_valid, round(REFIT_ROUNDS * best)
    if framework == "lightgbm":
        params = lightgbm_params(split, seed) | params
        return lgb.train(params, lgb.Dataset(rows.X, rows.y), rounds), rounds
    if framework == "xgboost":
        return xgb.train(xgboost_params(split, seed) | params, dmatrix(rows), rounds), rounds
    return catboost_model(split, seed, params | {"iterations": rounds}).fit(pool(rows)), rounds


def native_predictions(framework: str, model: Any, split: Split) -> np.ndarray:
    if framework == "lightgbm":
        return model.predict(split.test.X, num_threads=1)
    if framework == "xgboost":
        return model.predict(dmatrix(split.test))
    predict = model.predict if split.task == "regression" else model.predict_proba
    predictions = predict(pool(split.test), thread_count=1)
    return predictions[:, 1] if split.task == "binary" else predictions
