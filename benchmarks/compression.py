"""Test loss, size, speed and CPU time within a budget of rounds, against early stopping + refit."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from protocol import (
    MAX_ROWS,
    Split,
    argument_parser,
    load_split,
    print_table,
    ratio_per_set,
    run_missing,
    set_names,
    summarise,
)
from rivals import higher_rate, plain_student
from scipy.stats import gmean
from timing import best_times
from training import FRAMEWORKS, aggregated, early_stopped, features, native_predictions, refitted

import esagg_callbacks as esagg
from esagg_callbacks.core.options import Options
from esagg_callbacks.operations import refitting, sources
from esagg_callbacks.trees.registry import trees_of

BASELINE, WHOLE = "early stopping + refit", "no budget"
SHARES = (0.1, 0.25, 0.5, 1)
RIVALS_SHARE = 0.25  # at which the rivals are trained, and predictions are timed
BATCH_ROWS = 5000


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.process_time()
    return call(*arguments), time.process_time() - started


def size_of(native: Any) -> dict[str, int]:
    trees = trees_of(native)
    content = native.model_to_string() if trees.framework == "lightgbm" else trees.to_bytes()
    leaves = int(trees.leaves(trees.n_rounds).counts.sum())
    return {"rounds": trees.n_rounds, "leaves": leaves, "bytes": len(content)}


def speed_ups(ours: Any, theirs: Any, X: pd.DataFrame) -> dict[str, float]:
    """Of the framework's own `predict`, on rows in the form that it takes."""
    models = ours.members[0].tapered, trees_of(theirs).adapted_to(X)
    found = {}
    for name, rows in {"batch": np.arange(BATCH_ROWS) % len(X), "row": [0]}.items():
        calls = [trees.with_threads(1).own_predict(X.iloc[rows]) for trees in models]
        small, large = best_times(*calls, seconds=0.02, clock=time.process_time)
        found[name] = large / small
    return found


def by_refit(framework: str, split: Split, seed: int) -> tuple[Any, float, Callable[[int], Any]]:
    """The steps of `refit(max_rounds=)`, taken apart so that all budgets share their teacher."""
    sets = [(features(framework, rows), rows.y) for rows in (split.train, split.valid)]
    options, started = Options().for_paths(None, 0, False), time.process_time()
    model = aggregated(framework, split, seed, {"learning_rate": 0.1})
    members = sources.sources_of(model, sources.split_of(*sets), options, new_trees=True)[1]
    whole = refitting.refitted(members, options, new_trees=True)
    seconds = time.process_time() - started

    def within(rounds: int) -> tuple[Any, float]:
        if whole.n_rounds <= rounds:
            return whole, seconds
        unused = pickle.loads(pickle.dumps(whole))  # whose first prediction is still to be paid for
        budget = replace(options, max_rounds=rounds)
        small, more = timed(refitting.refit_within_budget, unused, members, budget)
        return small, seconds + more

    return whole, seconds, within


def by_preset(_: str, split: Split, seed: int) -> tuple[Any, float, Callable[[int], Any]]:
    kind = esagg.AggregatedClassifier if split.n_classes else esagg.AggregatedRegressor
    rows = split.train_and_valid

    def within(rounds: int | None) -> tuple[Any, float]:
        fitted, seconds = timed(kind(max_rounds=rounds, random_state=seed).fit, rows.X, rows.y)
        return fitted.booster_, seconds

    return *within(None), within


def run_job(data: Path, way: str, name: str, seed: int, uncapped: bool, shares: list[float]) -> Any:
    split = load_split(data, name, seed, None if uncapped else MAX_ROWS)
    framework = "lightgbm" if way == "fast" else way
    run, X = (framework, split, seed, {"learning_rate": 0.1}), features(framework, split.test)
    (native, rounds), seconds = timed(lambda: refitted(*run, early_stopped(*run)[1]))
    loss = split.test_loss(native_predictions(framework, native, split))
    found = {BASELINE: {"loss": loss, "seconds": seconds} | size_of(native)}
    whole, whole_seconds, within = (by_preset if way == "fast" else by_refit)(*run[:3])
    found[WHOLE] = {"loss": split.test_loss(whole.predict(X)), "seconds": whole_seconds}
    found[WHOLE] |= size_of(whole.to_native())
    for share in shares:
        model, seconds = within(budget := max(round(share * rounds), 1))
        row = {"loss": split.test_loss(model.predict(X)), "seconds": seconds}
        row |= {"compressing": seconds - whole_seconds} | size_of(model.to_native())
        found[str(share)] = row
        if share == RIVALS_SHARE and way != "fast":
            row |= speed_ups(model, native, X)
            for rival in higher_rate, plain_student:
                predictions, seconds = timed(rival, framework, split, seed, budget, whole)
                seconds += whole_seconds * (rival is plain_student)
                label = f"{share}, {rival.__name__.replace('_', ' ')}"
                found[label] = {"loss": split.test_loss(predictions), "seconds": seconds}
    return {"models": found}


def frames_of(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    index = pd.MultiIndex.from_frame(results[["name", "seed"]])
    each = list(results["models"])
    return {label: pd.DataFrame([one[label] for one in each], index) for label in each[0]}


def print_way(way: str, results: pd.DataFrame) -> None:
    frames, table = frames_of(results), {}
    baseline = frames.pop(BASELINE)
    for label, ours in frames.items():
        row = table[label] = summarise(ratio_per_set(ours["loss"], baseline["loss"]))
        row["CPU"] = f"{gmean(ours['seconds'] / baseline['seconds']):.1f}x"
        row["Of that, compressing"] = ""
        if "compressing" in ours:
            row["Of that, compressing"] = (
                f"{(ours['compressing'] / baseline['seconds']).median():.1f}x"
            )
        for size in ("rounds", "leaves", "bytes") if "rounds" in ours else ():
            row[size.title()] = f"{gmean(ours[size] / baseline[size]):.2f}x"
        if "batch" in ours:
            print(
                f"\n{way}, {label}: speed-ups",
                *(f"{c} {gmean(ours[c]):.2f}" for c in ("batch", "row")),
            )
    print_table(way, table)


def draw(results: pd.DataFrame, path: Path) -> None:
    from matplotlib import pyplot

    figure, ax = pyplot.subplots(figsize=(6.5, 4), layout="constrained")
    for number, (way, rows) in enumerate(results.groupby("way", sort=False)):
        frames = frames_of(rows)
        baseline, points = frames.pop(BASELINE), {}
        for label, ours in frames.items():
            change = 100 * (gmean(ratio_per_set(ours["loss"], baseline["loss"])) - 1)
            size = gmean(ours["rounds"] / baseline["rounds"]) if "rounds" in ours else RIVALS_SHARE
            points[label] = size, change
        ours = sorted(point for label, point in points.items() if "," not in label)
        ax.plot(*zip(*ours, strict=True), "o-", color=f"C{number}", label=way)
        if rival := points.get(f"{RIVALS_SHARE}, higher rate"):
            ax.plot(*rival, "x", color=f"C{number}", label=f"{way}, a higher rate")
    ax.plot(1, 0, "ks", label=BASELINE)
    ax.axhline(0, color="black", linestyle=":")
    ax.set(xscale="log", xlabel="Rounds, over the baseline's", ylabel="Change in test loss (%)")
    ax.set_xticks([*SHARES, 2, 4], [f"{each:g}" for each in (*SHARES, 2, 4)])
    ax.legend(fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argument_parser(__doc__)
    ways = (*FRAMEWORKS, "fast")
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways, help="refit, or a preset")
    parser.add_argument("--shares", nargs="+", type=float, default=SHARES)
    parser.add_argument("--uncapped", action="store_true", help="all rows of the large sets")
    parser.add_argument("--figure", type=Path)
    args = parser.parse_args()
    shared = {"uncapped": args.uncapped, "shares": list(map(float, args.shares))}
    jobs = [
        {"way": way, "name": name, "seed": seed} | shared
        for way in args.ways
        for seed in args.seeds
        for name in set_names(args, large=args.uncapped)
    ]
    path = args.out / "compression.jsonl"
    results = run_missing(path, jobs, lambda **job: run_job(args.data, **job))
    for way, rows in results.groupby("way", sort=False):
        print_way(str(way), rows)
    if args.figure:
        draw(results, args.figure)


if __name__ == "__main__":
    main()
