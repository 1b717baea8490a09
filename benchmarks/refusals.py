"""How often `refine` refuses a model's own training rows, under each kind of sampling."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm as lgb
import pandas as pd
import xgboost as xgb
from protocol import Split, argument_parser, load_split, print_table, run_missing, set_names
from training import (
    FRAMEWORKS,
    catboost_model,
    dmatrix,
    features,
    lightgbm_params,
    pool,
    xgboost_params,
)

import esagg_callbacks as esagg

ROUNDS = 12  # the check reads no later one, or for CatBoost, at this rate, none after the 34th
_BAGGED = {"bagging_freq": 1}
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "lightgbm": {
        "none": {},
        "bagging 0.9": _BAGGED | {"bagging_fraction": 0.9},
        "bagging 0.5": _BAGGED | {"bagging_fraction": 0.5, "feature_fraction": 0.5},
        "bagging 0.1": _BAGGED | {"bagging_fraction": 0.1, "min_data_in_leaf": 3},
        "bagging by class": _BAGGED | {"neg_bagging_fraction": 0.3},
        "GOSS": {"data_sample_strategy": "goss", "learning_rate": 0.3},
        "random forest": _BAGGED | {"boosting": "rf", "bagging_fraction": 0.6},
        "DART": {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
        "quantized gradients": {"use_quantized_grad": True},
        "extra trees": {"extra_trees": True, "num_leaves": 255, "min_data_in_leaf": 2},
        "penalties": {"lambda_l1": 3, "lambda_l2": 30, "max_delta_step": 0.5},
        "smoothing": {"path_smooth": 50, "learning_rate": 0.5},
    },
    "xgboost": {
        "none": {},
        "subsample 0.9": {"subsample": 0.9},
        "subsample 0.5": {"subsample": 0.5, "colsample_bynode": 0.5},
        "subsample 0.1": {"subsample": 0.1},
        "by gradient": {"subsample": 0.3, "sampling_method": "gradient_based"},
        "forests": {"subsample": 0.7, "num_parallel_tree": 3},
        "DART": {"booster": "dart", "rate_drop": 0.5},
        "penalties": {"alpha": 3, "lambda": 30, "max_delta_step": 0.5, "gamma": 1},
    },
    "catboost": {
        "MVS or Bayesian": {},
        "Bernoulli 0.2": {"bootstrap_type": "Bernoulli", "subsample": 0.2, "rsm": 0.5},
        "ordered": {"boosting_type": "Ordered"},
        "Langevin": {"posterior_sampling": True},
        "depthwise": {"grow_policy": "Depthwise", "l2_leaf_reg": 30, "learning_rate": 0.5},
    },
}


def models(framework: str, split: Split, seed: int) -> Iterator[tuple[str, Any]]:
    """Bare boosters, of which least is known. XGBoost's knows still less after its own file."""
    for name, variant in VARIANTS[framework].items():
        params = {"learning_rate": 0.1} | variant
        if framework == "lightgbm":
            data = lgb.Dataset(split.train.X, split.train.y)
            yield name, lgb.train(lightgbm_params(split, seed) | params, data, ROUNDS)
        elif framework == "xgboost":
            booster = xgb.train(xgboost_params(split, seed) | params, dmatrix(split.train), ROUNDS)
            yield name, booster
            yield f"{name}, from a file", xgb.Booster(model_file=booster.save_raw())
        else:
            params["iterations"] = 3 * ROUNDS
            yield name, catboost_model(split, seed, params).fit(pool(split.train))


def run_job(data: Path, framework: str, name: str, seed: int) -> dict[str, Any]:
    split, refused = load_split(data, name, seed), {}
    sets = [(features(framework, rows), rows.y) for rows in (split.train, split.valid)]
    for variant, model in models(framework, split, seed):
        try:
            esagg.refine(model, *sets)
            refused[variant] = ""
        except ValueError as error:
            refused[variant] = str(error)
    return {"refused": refused}


def summary(errors: pd.Series) -> dict[str, str]:
    """An XGBoost file hides its constraints, so trees that look monotone are refused as well."""
    monotone = errors.str.contains("look monotone")
    by_rows = errors.index[(errors != "") & ~monotone]
    return {
        "Models": str(len(errors)),
        "Refused for their rows": " ".join(by_rows) or "none",
        "Refused for looking monotone": str(monotone.sum()),
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    args = parser.parse_args()
    jobs = [
        {"framework": framework, "name": name, "seed": seed}
        for seed in args.seeds
        for framework in args.frameworks
        for name in set_names(args)
    ]
    results = run_missing(
        args.out / "refusals.jsonl", jobs, lambda **job: run_job(args.data, **job)
    )
    for framework, rows in results.groupby("framework", sort=False):
        errors = pd.DataFrame(list(rows["refused"]), rows["name"])
        table = {variant: summary(each) for variant, each in errors.items()}
        print_table(str(framework), table)


if __name__ == "__main__":
    main()
