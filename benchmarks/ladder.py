"""From early stopping to `refit`: the test loss, CPU time and trees of each rung."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from protocol import (
    MAX_ROWS,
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
from training import FRAMEWORKS, aggregated, early_stopped, features, native_predictions, refitted
from tuning import search

import esagg_callbacks as esagg

STOPPED, STOPPED_AND_REFITTED = "early stopping", "early stopping + refit"
TUNING_TRIALS = 20


def run_job(
    data: Path, framework: str, name: str, seed: int, uncapped: bool, tuned: bool
) -> dict[str, Any]:
    split = load_split(data, name, seed, None if uncapped else MAX_ROWS)
    params = search(split, seed, TUNING_TRIALS)[0] if tuned else {"learning_rate": 0.1}
    sets = [(features(framework, rows), rows.y) for rows in (split.train, split.valid)]
    rungs: dict[str, dict[str, float]] = {}

    def climb(rung: str, below: str | None, make: Callable[[], Any]) -> Any:
        """A rung's time includes that of the rung that it starts from."""
        started = time.process_time()
        made = make()
        seconds = time.process_time() - started + (rungs[below]["seconds"] if below else 0)
        if isinstance(made, esagg.AggregatedBooster):
            predictions = made.predict(features(framework, split.test))
            rounds = sum(member.n_rounds for member in made.members)
        else:
            predictions, rounds = native_predictions(framework, made[0], split), made[1]
        rungs[rung] = {"loss": split.test_loss(predictions), "seconds": seconds, "rounds": rounds}
        return made

    run = framework, split, seed, params
    stopped, best = climb(STOPPED, None, lambda: early_stopped(*run))
    climb("refine of that model", STOPPED, lambda: esagg.refine(stopped, *sets))
    climb(
        "refit of it, no new trees", STOPPED, lambda: esagg.refit(stopped, *sets, new_trees=False)
    )
    model = climb("aggregate", None, lambda: aggregated(*run))
    climb("refine", "aggregate", lambda: esagg.refine(model, *sets))
    climb(STOPPED_AND_REFITTED, STOPPED, lambda: refitted(*run, best))
    climb("refit", "aggregate", lambda: esagg.refit(model, *sets))
    return {"rungs": rungs}


def print_framework(framework: str, results: pd.DataFrame) -> None:
    index = pd.MultiIndex.from_frame(results[["name", "seed"]])
    rungs = {
        rung: pd.DataFrame([each[rung] for each in results["rungs"]], index)
        for rung in results["rungs"].iloc[0]
    }
    pairs = {rung: (ours, rungs[STOPPED]) for rung, ours in rungs.items() if rung != STOPPED}
    pairs[f"refit, against {STOPPED_AND_REFITTED}"] = rungs["refit"], rungs[STOPPED_AND_REFITTED]
    losses = {rung: ratio_per_set(a["loss"], b["loss"]) for rung, (a, b) in pairs.items()}
    rows = {
        rung: summarise(losses[rung])
        | {
            "CPU": f"{gmean(ours['seconds'] / baseline['seconds']):.1f}x",
            "Trees": f"{gmean(ours['rounds'] / baseline['rounds']):.2f}x",
        }
        for rung, (ours, baseline) in pairs.items()
    }
    print_table(framework, rows)
    costs = (
        (rungs["refine"]["seconds"] / rungs["aggregate"]["seconds"] - 1).groupby("name").median()
    )
    cost = {
        "Median set": f"{costs.median():.2f}x",
        "Sets at 1x or less": f"{(costs <= 1).mean():.0%}",
        "Worst set": f"{costs.max():.2g}x ({costs.idxmax()})",
    }
    print_table("CPU of refine over that of the callback's run", {framework: cost})
    print_table("Set", pd.DataFrame(losses).map(percent).to_dict("index"))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--uncapped", action="store_true", help="all rows of the large sets")
    parser.add_argument("--tuned", action="store_true", help="LightGBM after a search")
    args = parser.parse_args()
    jobs = [
        {"framework": f, "name": n, "seed": s, "uncapped": args.uncapped, "tuned": args.tuned}
        for s in args.seeds
        for f in (["lightgbm"] if args.tuned else args.frameworks)
        for n in set_names(args, large=args.uncapped)
    ]
    results = run_missing(args.out / "ladder.jsonl", jobs, lambda **job: run_job(args.data, **job))
    for framework, rows in results.groupby("framework", sort=False):
        print_framework(str(framework), rows)


if __name__ == "__main__":
    main()
