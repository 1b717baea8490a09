"""Each rung of the ladder as it is served, against the early-stopped model that it replaces."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

from generated import generated
from protocol import print_table
from threadpoolctl import threadpool_limits
from timing import ratio
from training import FRAMEWORKS, aggregated, early_stopped, refitted
from workloads import Workload

import esagg_callbacks as esagg

BATCH = 10_000


def measure(framework: str, rate: float, threads: int) -> tuple[int, dict[str, str]]:
    split, X = generated("binary", 5000), generated("binary", BATCH).train.X
    run = framework, split, 0, {"learning_rate": rate}
    sets = [(rows.X, rows.y) for rows in (split.train, split.valid)]
    (stopped, best), model = early_stopped(*run), aggregated(*run)

    def native(booster: Any) -> Callable[[Any], Any]:
        if framework == "xgboost":
            booster.set_param("nthread", threads)
        return partial(Workload(framework, "binary", best, threads).predict, booster)

    def ours(model: esagg.AggregatedBooster) -> tuple[Callable[[Any], Any], int]:
        model.n_threads = threads
        return model.predict, model.n_trees

    again, rounds = refitted(*run, best)
    rungs = {
        "`cb.aggregate()`": ours(esagg.combine([model])),
        "`refine` of that": ours(esagg.refine(model, *sets)),
        "Early stopping + refit": (native(again), rounds),
        "`refit` of the aggregate": ours(esagg.refit(model, *sets)),
        "`refine` of the early-stopped model": ours(esagg.refine(stopped, *sets)),
    }
    cells = {}
    with threadpool_limits(threads):
        for rung, (predict, trees) in rungs.items():
            times = (ratio(partial(predict, r), partial(native(stopped), r)) for r in (X, X[:1]))
            cells[rung] = ", ".join(f"{value:.2f}" for value in (trees / best, *times))
    return best, cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--rates", nargs="+", type=float, default=[0.1, 0.03])
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    for rate in args.rates:
        table: dict[str, dict[str, str]] = {}
        for framework in args.frameworks:
            with threadpool_limits(1):
                best, cells = measure(framework, rate, args.threads)
            for rung, cell in cells.items():
                table.setdefault(rung, {})[f"{framework}, {best} rounds"] = cell
        print_table(f"Trees, a batch, one row; rate {rate}", table)


if __name__ == "__main__":
    main()
