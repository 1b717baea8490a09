"""The hyperparameter search that a careful LightGBM user would run."""

from __future__ import annotations

import time
from typing import Any

import lightgbm as lgb
import numpy as np
import optuna
from protocol import MAX_ROUNDS, PATIENCE, Rows, Split
from training import REFIT_ROUNDS, lightgbm_params

TRIALS = 50

optuna.logging.set_verbosity(optuna.logging.WARNING)


def start_of(rows: Rows, split: Split) -> np.ndarray | None:
    """Given an offset, LightGBM no longer starts from the mean, so the log of the rate is added."""
    if rows.offset is None:
        return None
    return rows.offset + np.log(split.train.y.sum() / np.exp(split.train.offset).sum())


def dataset(rows: Rows, split: Split, **options: Any) -> lgb.Dataset:
    return lgb.Dataset(rows.X, rows.y, init_score=start_of(rows, split), **options)


def search(split: Split, seed: int, trials: int) -> tuple[dict[str, Any], int]:
    """The best parameters, and their best round. The rows are binned once for all trials."""
    fixed = lightgbm_params(split, seed) | {"feature_pre_filter": False}
    train = dataset(split.train, split, params=fixed)
    valid = dataset(split.valid, split, params=fixed, reference=train)

    def objective(trial: optuna.Trial) -> float:
        params = {
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 4, 128, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 100, log=True),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.001, 10, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.4, 1),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.6, 1),
            "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        }
        booster = lgb.train(
            fixed | params | {"bagging_freq": 1},
            train,
            MAX_ROUNDS,
            valid_sets=[valid],
            callbacks=[lgb.early_stopping(PATIENCE, verbose=False)],
            keep_training_booster=True,  # else each trial's trees are written out and read back
        )
        trial.set_user_attr("rounds", booster.best_iteration)
        return next(iter(booster.best_score["valid_0"].values()))

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=trials)
    return study.best_params | {"bagging_freq": 1}, study.best_trial.user_attrs["rounds"]


def search_and_refit(split: Split, seed: int) -> dict[str, Any]:
    started = time.process_time()
    params, best = search(split, seed, TRIALS)
    rows = dataset(split.train_and_valid, split)
    booster = lgb.train(lightgbm_params(split, seed) | params, rows, round(REFIT_ROUNDS * best))
    seconds = time.process_time() - started
    predictions = booster.predict(split.test.X, num_threads=1)
    if (start := start_of(split.test, split)) is not None:
        predictions = predictions * np.exp(start)
    return {"loss": split.test_loss(predictions), "seconds": seconds, "trees": booster.num_trees()}
