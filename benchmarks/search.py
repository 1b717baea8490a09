"""The estimators' presets against a 50-trial Optuna search with a refit, and against FLAML."""

from __future__ import annotations

import time
from typing import Any

import lightgbm as lgb
import optuna
from protocol import PATIENCE, Split, argument_parser, load_split, run_missing, set_names
from training import lightgbm_params, train_lightgbm

TRIALS = 50


def search_and_refit(split: Split, seed: int) -> dict[str, Any]:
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
        stopper = lgb.early_stopping(PATIENCE, verbose=False)
        booster = train_lightgbm(split, seed, params | {"bagging_freq": 1}, stopper)
        trial.set_user_attr("rounds", booster.best_iteration)
        return next(iter(booster.best_score["valid_0"].values()))

    started = time.process_time()
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=TRIALS)
    params = lightgbm_params(split, seed) | study.best_params | {"bagging_freq": 1}
    rows = split.train_and_valid
    booster = lgb.train(params, lgb.Dataset(rows.X, rows.y), study.best_trial.user_attrs["rounds"])
    seconds = time.process_time() - started
    loss = split.test_loss(booster.predict(split.test.X, num_threads=1))
    return {"loss": loss, "seconds": seconds, "trees": booster.num_trees()}


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    jobs = [{"name": n, "seed": s, "max_rows": 8000} for s in args.seeds for n in set_names(args)]
    run_missing(
        args.out / "search.jsonl",
        jobs,
        lambda name, seed, max_rows: search_and_refit(
            load_split(args.data, name, seed, max_rows), seed
        ),
    )


if __name__ == "__main__":
    main()
