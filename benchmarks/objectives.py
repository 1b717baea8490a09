"""Quantiles, counts, ranking and survival: `aggregate`, `refine` and `refit` against stopping."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from protocol import MAX_ROUNDS, PATIENCE, argument_parser, percent, print_table, run_missing
from scipy.stats import gmean, sem

import esagg_callbacks as esagg

# name: (set, framework, parameters, how the test rows are scored)
CASES = {
    "Pinball loss at 0.9, LightGBM": (
        "power_plant",
        "lightgbm",
        {"objective": "quantile", "alpha": 0.9},
        "quantile@0.9",
    ),
    "Pinball loss at 0.9, XGBoost": (
        "abalone",
        "xgboost",
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
        "quantile@0.9",
    ),
    "Poisson deviance, LightGBM": ("car_claims", "lightgbm", {"objective": "poisson"}, "poisson"),
    "Poisson deviance, XGBoost": (
        "car_claims",
        "xgboost",
        {"objective": "count:poisson"},
        "poisson",
    ),
    "1 - NDCG@10, LightGBM": (
        "lgbm_rank",
        "lightgbm",
        {"objective": "lambdarank", "eval_at": [10]},
        "ndcg@10",
    ),
    "1 - NDCG@10, XGBoost": (
        "lgbm_rank",
        "xgboost",
        {"objective": "rank:ndcg", "eval_metric": "ndcg@10"},
        "ndcg@10",
    ),
    "Cox loss, XGBoost": ("flchain", "xgboost", {"objective": "survival:cox"}, "cox"),
}


def load_parts(data: Path, name: str, seed: int) -> list[dict[str, Any]]:
    """Training, validation and test rows, 60/20/20, by query where there are queries."""
    X = pd.read_parquet(data / f"{name}.parquet")
    y = X.pop("target").to_numpy(float)
    offset = np.log(X.pop("exposure").to_numpy()) if "exposure" in X else None
    if "event" in X:
        y = np.where(X.pop("event"), y, -y)
    query = pd.factorize(X.pop("query"))[0] if "query" in X else None
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    units = np.arange(len(y)) if query is None else query
    fifth = (np.random.default_rng(seed).permutation(units.max() + 1) % 5)[units]
    parts = []
    for rows in (fifth < 3, fifth == 3, fifth == 4):
        part = {"X": X[rows], "y": y[rows], "offset": None, "group": None}
        if offset is not None:
            part["offset"] = offset[rows] + np.log(
                y[fifth < 3].sum() / np.exp(offset[fifth < 3]).sum()
            )
        if query is not None:
            part["group"] = np.unique(query[rows], return_counts=True)[1]
        parts.append(part)
    return parts


def run_case(data: Path, case: str, seed: int) -> dict[str, float]:
    name, framework, params, score = CASES[case]
    train, valid, test = load_parts(data, name, seed)
    if framework == "lightgbm":
        ours, theirs = esagg.LightGBMCallback(), lgb.early_stopping(PATIENCE, verbose=False)
        for callback in (ours, theirs):
            sets = [
                lgb.Dataset(
                    p["X"], p["y"], init_score=p["offset"], group=p["group"], free_raw_data=False
                )
                for p in (train, valid)
            ]
            quiet = params | {"verbose": -1, "num_threads": 1}
            booster = lgb.train(quiet, sets[0], MAX_ROUNDS, sets[1:], callbacks=[callback])
        stopped = booster.predict(test["X"], raw_score=True) + (
            0 if test["offset"] is None else test["offset"]
        )
    else:
        ours, theirs = esagg.XGBoostCallback(), xgb.callback.EarlyStopping(rounds=PATIENCE)
        sets = [
            xgb.DMatrix(
                p["X"], p["y"], base_margin=p["offset"], group=p["group"], enable_categorical=True
            )
            for p in (train, valid, test)
        ]
        for callback in (ours, theirs):
            options = {
                "evals": [(sets[1], "valid")],
                "verbose_eval": False,
                "callbacks": [callback],
            }
            booster = xgb.train(params | {"eta": 0.1, "nthread": 1}, sets[0], MAX_ROUNDS, **options)
        best = (0, booster.best_iteration + 1)
        stopped = booster.predict(sets[2], output_margin=True, iteration_range=best)
    models = {"aggregate": (model := ours.aggregate())}
    models["refine"] = esagg.refine(model, *sets[:2])
    models["refit"] = esagg.refit(model, *sets[:2], new_trees=False)
    blended = [each.predict(test["X"], raw=True, offset=test["offset"]) for each in models.values()]
    how = (
        {"metric": score, "group": test["group"]} if test["group"] is not None else {"loss": score}
    )
    scores = esagg.Recording([*blended, stopped], test["y"], **how).scores + ("metric" in how)
    return dict(zip(models, (scores[:-1] / scores[-1]).tolist(), strict=True))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(seeds=list(range(20)))
    args = parser.parse_args()
    jobs = [{"case": case, "seed": seed} for case in CASES for seed in args.seeds]
    results = run_missing(
        args.out / "objectives.jsonl", jobs, lambda **job: run_case(args.data, **job)
    )

    def cell(ratios: pd.Series) -> str:
        return f"{percent(gmean(ratios))} ± {100 * sem(ratios):.2f}%"

    rows = {
        str(case): {"Set": CASES[str(case)][0]}
        | {rung: cell(ratios[rung]) for rung in ("aggregate", "refine", "refit")}
        for case, ratios in results.groupby("case", sort=False)
    }
    print_table("Test loss", rows)


if __name__ == "__main__":
    main()
