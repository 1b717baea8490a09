"""The estimators' presets against a 50-trial Optuna search with a refit, FLAML and AutoGluon."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from automl import autogluon, flaml
from protocol import (
    MAX_ROWS,
    OUR_CODE,
    QUANTILE,
    TASKS,
    Split,
    argument_parser,
    load_split,
    percent,
    print_table,
    ratio_per_set,
    run_missing,
    set_names,
    summarise,
)
from scipy.stats import gmean
from tuning import search_and_refit

import esagg_callbacks as esagg

OBJECTIVES = {"quantile": f"quantile@{QUANTILE}", "count": "poisson"}
TASKS_OF_JOB = {None: TASKS, "quantile": ["regression"], "count": ["count"]}
FLAML_VALIDATIONS = ("auto", "cv")
AUTOGLUON_LIMITS = {"medium_quality": None, "best_quality": 120}  # seconds
# The other methods' results outlive a change to the library.
SEARCH_CODE = [f"benchmarks/{name}.py" for name in ("protocol", "training", "tuning")]
AUTOML_CODE = [f"benchmarks/{name}.py" for name in ("protocol", "automl", "autogluon_job")]


def preset(split: Split, seed: int, name: str) -> dict[str, Any]:
    if split.n_classes:
        model = esagg.AggregatedClassifier(preset=name, random_state=seed)
    else:
        objective = OBJECTIVES.get(split.task)
        model = esagg.AggregatedRegressor(preset=name, objective=objective, random_state=seed)
    rows, started = split.train_and_valid, time.process_time()
    model.fit(rows.X, rows.y, offset=rows.offset)
    model.booster_.n_threads = 1
    predict = model.predict_proba if split.n_classes else model.predict
    # The first prediction folds the trees, which is part of the cost.
    predict(rows.X[:1], offset=None if rows.offset is None else rows.offset[:1])
    seconds = time.process_time() - started
    loss = split.test_loss(predict(split.test.X, offset=split.test.offset))
    return {"loss": loss, "seconds": seconds, "trees": model.booster_.n_trees}


def results(
    args: argparse.Namespace,
    file: str,
    method: Callable[..., dict[str, Any]],
    code: Iterable[str],
    options: Callable[[str, int], dict[str, Any]] = lambda name, seed: {},
) -> pd.DataFrame:
    """Of `method(split, seed, **options(name, seed))`, for each set and seed."""

    def run(name: str, seed: int, max_rows: int | None, task: str, **more: Any) -> dict[str, Any]:
        return method(load_split(args.data, name, seed, max_rows, task), seed, **more)

    shared = {"max_rows": None if args.uncapped else MAX_ROWS, "task": args.job}
    jobs = [
        {"name": name, "seed": seed} | shared | options(name, seed)
        for seed in args.seeds
        for name in set_names(args, TASKS_OF_JOB[args.job], large=args.uncapped)
    ]
    return run_missing(args.out / f"{file}.jsonl", jobs, run, code).set_index(["name", "seed"])


def flaml_results(args: argparse.Namespace, seconds: pd.Series, validation: str) -> pd.DataFrame:
    def options(name: str, seed: int) -> dict[str, Any]:
        return {"budget": seconds[name, seed], "validation": validation}

    return results(args, "flaml", flaml, AUTOML_CODE, options)


def print_results(search: pd.DataFrame, methods: dict[str, pd.DataFrame]) -> None:
    per_set = {name: ratio_per_set(each["loss"], search["loss"]) for name, each in methods.items()}
    rows = {
        name: summarise(per_set[name])
        | {
            "CPU, total": f"{each['seconds'].sum() / search['seconds'].sum():.3f}",
            "CPU, per set": f"{gmean(each['seconds'] / search['seconds']):.3f}",
            "Median trees": f"{each['trees'].median():,.0f}" if "trees" in each else "",
        }
        for name, each in methods.items()
    }
    print(f"The search's winner has a median of {search['trees'].median():,.0f} trees.")
    if methods:
        print_table("Method", rows)
        print_table("Set", pd.DataFrame(per_set).map(percent).to_dict("index"))
    for name, each in methods.items():
        if "models" in each:
            counts = each["models"].explode().value_counts().to_dict()
            print(f"{name} ({each['release'].iloc[0]}), fits in which a model ran: {counts}")


def print_flaml_gains(methods: dict[str, pd.DataFrame]) -> None:
    """What more time does to the loss that FLAML minimises, and to the test loss."""
    rows = {}
    for validation in FLAML_VALIDATIONS:
        short, long = (methods[f"FLAML, {validation}, time of {name}"] for name in ("fast", "best"))
        alike = short["has_holdout"] == long["has_holdout"]  # else the losses are of other rows
        rows[f"{validation} ({long['release'].iloc[0]})"] = {
            "Fits on a holdout": f"{short['has_holdout'].sum()}, then {long['has_holdout'].sum()}",
            "Fits validated alike": str(alike.sum()),
        } | {
            f"Their {column}": percent(gmean((long[column] / short[column])[alike]))
            for column in ("validation_loss", "loss")
        }
    print_table("FLAML, from the time of fast to that of best", rows)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(seeds=[0, 1, 2])
    parser.add_argument("--presets", nargs="*", choices=["fast", "best"], default=["fast", "best"])
    parser.add_argument("--job", choices=OBJECTIVES, help="instead of squared error and log loss")
    parser.add_argument("--uncapped", action="store_true", help="all rows of the large sets")
    parser.add_argument("--flaml", action="store_true", help="give FLAML each preset's time")
    parser.add_argument("--autogluon", type=Path, help="the Python of an environment that has it")
    args = parser.parse_args()
    if args.job and (args.flaml or args.autogluon):
        parser.error("FLAML and AutoGluon are compared on squared error and log loss only")
    search, methods = results(args, "search", search_and_refit, SEARCH_CODE), {}
    for name in args.presets:
        ours = methods[name] = results(args, name, partial(preset, name=name), OUR_CODE)
        for validation in FLAML_VALIDATIONS if args.flaml else ():
            label = f"FLAML, {validation}, time of {name}"
            methods[label] = flaml_results(args, ours["seconds"], validation)
    for name, limit in AUTOGLUON_LIMITS.items() if args.autogluon else ():
        fit = partial(autogluon, python=args.autogluon, preset=name, limit=limit)
        methods[f"AutoGluon, {name}"] = results(args, f"autogluon-{name}", fit, AUTOML_CODE)
    print_results(search, methods)
    if args.flaml and len(set(args.presets)) == 2:
        print_flaml_gains(methods)


if __name__ == "__main__":
    main()
