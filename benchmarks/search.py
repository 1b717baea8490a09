"""The estimators' presets against a 50-trial Optuna search with a refit, and against FLAML."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from protocol import (
    MAX_ROWS,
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

# Its default list, less the logistic regression, which fails with current scikit-learn.
FLAML_LEARNERS = ["lgbm", "rf", "xgboost", "extra_tree", "xgb_limitdepth", "sgd", "catboost"]


def predictions_of(model: Any, split: Split) -> np.ndarray:
    if split.task == "regression":
        return model.predict(split.test.X)
    return model.predict_proba(split.test.X)


def preset(split: Split, seed: int, name: str) -> dict[str, Any]:
    kind = esagg.AggregatedRegressor if split.task == "regression" else esagg.AggregatedClassifier
    rows, started = split.train_and_valid, time.process_time()
    model = kind(preset=name, random_state=seed).fit(rows.X, rows.y)
    model.booster_.n_threads = 1
    model.predict(rows.X[:1])  # the first prediction folds the trees, which is part of the cost
    seconds = time.process_time() - started
    loss = split.test_loss(predictions_of(model, split))
    return {"loss": loss, "seconds": seconds, "trees": model.booster_.n_trees}


def flaml(split: Split, seed: int, budget: float) -> dict[str, Any]:
    """FLAML at its defaults. It counts wall time, so leave it a core of its own."""
    from flaml import AutoML

    task, metric = (
        ("regression", "mse") if split.task == "regression" else ("classification", "log_loss")
    )
    rows, started = split.train_and_valid, time.process_time()
    model = AutoML(task=task, metric=metric, time_budget=budget, n_jobs=1, seed=seed, verbose=0)
    model.fit(rows.X.reset_index(drop=True), rows.y, estimator_list=FLAML_LEARNERS)
    seconds = time.process_time() - started
    return {
        "loss": split.test_loss(predictions_of(model, split)),
        "seconds": seconds,
        "trees": None,
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(seeds=[0, 1, 2])
    parser.add_argument("--presets", nargs="*", choices=["fast", "best"], default=["fast", "best"])
    parser.add_argument("--flaml", action="store_true", help="give FLAML each preset's time")
    parser.add_argument("--uncapped", action="store_true", help="do not sample down")
    args = parser.parse_args()
    cap = None if args.uncapped else MAX_ROWS
    jobs = [{"name": n, "seed": s, "max_rows": cap} for s in args.seeds for n in set_names(args)]

    def results(file: str, method: Callable[[Split, int, str], dict[str, Any]]) -> pd.DataFrame:
        def run(name: str, seed: int, max_rows: int | None) -> dict[str, Any]:
            return method(load_split(args.data, name, seed, max_rows), seed, name)

        return run_missing(args.out / f"{file}.jsonl", jobs, run).set_index(["name", "seed"])

    search = results("search", lambda split, seed, _: search_and_refit(split, seed))
    methods = {}
    for name in args.presets:
        ours = methods[name] = results(name, lambda split, seed, _, p=name: preset(split, seed, p))
        if args.flaml:
            methods[f"FLAML, time of {name}"] = results(
                f"flaml-{name}",
                lambda split, seed, name, t=ours["seconds"]: flaml(split, seed, t[name, seed]),
            )
    rows, per_set = {}, {}
    for name, ours in methods.items():
        per_set[name] = ratio_per_set(ours["loss"], search["loss"])
        rows[name] = summarise(per_set[name]) | {
            "CPU, total": f"{ours['seconds'].sum() / search['seconds'].sum():.3f}",
            "CPU, per set": f"{gmean(ours['seconds'] / search['seconds']):.3f}",
            "Median trees": f"{ours['trees'].median():,.0f}" if ours["trees"].notna().all() else "",
        }
    print(f"The search's winner has a median of {search['trees'].median():,.0f} trees.")
    if methods:
        print_table("Method", rows)
        print_table("Set", pd.DataFrame(per_set).map(percent).to_dict("index"))


if __name__ == "__main__":
    main()
