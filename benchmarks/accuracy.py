"""One callback against early stopping, on each framework. Prints the tables of docs/accuracy.md."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from protocol import (
    MAX_ROUNDS,
    PATIENCE,
    TASKS,
    Rows,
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
from sklearn.metrics import roc_auc_score
from training import (
    FRAMEWORKS,
    aggregated,
    early_stopped,
    features,
    native_predictions,
)

import esagg_callbacks as esagg

RATE = 0.1
BASELINES = {"early stopping": RATE, "half the learning rate": RATE / 2}
AUC = {
    "lightgbm": {"metric": "auc"},
    "xgboost": {"eval_metric": "auc"},
    "catboost": {"eval_metric": "AUC"},
}
RUNS = (*BASELINES, "callback", "online")


def measure(split: Split, predictions: np.ndarray, kept: int) -> dict[str, Any]:
    auc = roc_auc_score(split.test.y, predictions) if split.task == "binary" else None
    return {"loss": split.test_loss(predictions), "auc": auc, "kept": int(kept)}


def run_callback(
    framework: str, split: Split, seed: int, params: dict[str, Any], online: bool
) -> dict[str, Any]:
    started, X_test = time.process_time(), features(framework, split.test)
    model = aggregated(framework, split, seed, params, online=online)
    models = {"online" if online else "default": model}
    seconds = time.process_time() - started
    if not online:
        others = {name: name for name in ("best", "stack", "greedy", "softmax", "rank", "ema")}
        others |= {"uniform": "uniform", "Softmax(eta=1.0)": esagg.Softmax(eta=1.0)}
        for name, weighting in others.items():
            models[name] = esagg.combine([models["default"]], weighting=weighting)
    methods = {
        name: measure(split, model.predict(X_test), model.rounds[model.weights > 0].max())
        for name, model in models.items()
    }
    trained = int(next(iter(models.values())).rounds.max())
    return {"methods": methods, "trained": trained, "seconds": seconds}


def run_job(
    data: Path, framework: str, name: str, seed: int, valid_rows: int | None, auc: bool, run: str
) -> dict[str, Any]:
    split = load_split(data, name, seed)
    split.valid = Rows(split.valid.X.iloc[:valid_rows], split.valid.y[:valid_rows])
    params = {"learning_rate": BASELINES.get(run, RATE)} | (AUC[framework] if auc else {})
    if run not in BASELINES:
        return run_callback(framework, split, seed, params, online=run == "online")
    started = time.process_time()
    model, best = early_stopped(framework, split, seed, params)
    predictions, trained = (
        native_predictions(framework, model, split),
        min(best + PATIENCE, MAX_ROUNDS),
    )
    seconds = time.process_time() - started
    return {
        "methods": {run: measure(split, predictions, best)},
        "trained": trained,
        "seconds": seconds,
    }


def by_method(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    rows = [
        row | values | {"method": method}
        for row in results.to_dict("records")
        for method, values in row["methods"].items()
    ]
    table = pd.DataFrame(rows).set_index(["name", "seed"])
    return dict(list(table.groupby("method", sort=False)))


def print_framework(framework: str, methods: dict[str, pd.DataFrame]) -> None:
    baseline = methods["early stopping"]
    rows = {}
    for method, ours in methods.items():
        if method == "early stopping":
            continue
        rows[method] = summarise(ratio_per_set(ours["loss"], baseline["loss"])) | {
            "Rounds trained": f"{(ours['trained'] / baseline['trained']).mean():.2f}x",
            "Trees kept": f"{np.exp(np.log(ours['kept'] / baseline['kept']).mean()):.2f}x",
            "AUC change": f"{(ours['auc'] - baseline['auc']).astype(float).mean():+.4f}",
        }
    print_table(framework, rows)


def draw(ratios: pd.DataFrame, path: Path) -> None:
    import matplotlib.pyplot as plt

    changes = 100 * (ratios.loc[ratios.mean(axis=1).sort_values().index] - 1)
    _, ax = plt.subplots(figsize=(7, 7), layout="constrained")
    for framework, marker in zip(changes, "os^", strict=False):
        ax.plot(changes[framework], changes.index, marker, label=framework, alpha=0.8)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xscale("symlog", linthresh=2)
    ax.set_xticks(ticks := [-20, -10, -5, -2, -1, 0, 1, 2], [f"{tick}%" for tick in ticks])
    ax.set_xlabel("Test loss against early stopping (left is better; log scale beyond 2%)")
    ax.grid(alpha=0.3)
    ax.legend()
    ax.figure.savefig(path, dpi=100)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--valid-rows", type=int, help="keep only this many validation rows")
    parser.add_argument("--auc", action="store_true", help="stop on AUC, on the binary sets")
    parser.add_argument("--figure", type=Path, help="draw the result per set into this file")
    args = parser.parse_args()
    jobs = [
        {
            "framework": f,
            "name": n,
            "seed": s,
            "valid_rows": args.valid_rows,
            "auc": args.auc,
            "run": run,
        }
        for f in args.frameworks
        for s in args.seeds
        for n in set_names(args, ("binary",) if args.auc else TASKS)
        for run in args.runs
        if (f, run) != ("catboost", "online")
    ]
    results = run_missing(
        args.out / "accuracy.jsonl", jobs, lambda **job: run_job(args.data, **job)
    )
    if "early stopping" not in args.runs:
        return
    ratios = {}
    for framework, rows in results.groupby("framework", sort=False):
        methods = by_method(rows)
        print_framework(framework, methods)
        if "default" in methods:
            losses = methods["default"]["loss"], methods["early stopping"]["loss"]
            ratios[framework] = ratio_per_set(*losses)
    if ratios:
        print_table("Set", pd.DataFrame(ratios).map(percent).to_dict("index"))
    if args.figure:
        draw(pd.DataFrame(ratios), args.figure)


if __name__ == "__main__":
    main()
