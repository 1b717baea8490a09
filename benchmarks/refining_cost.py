"""The CPU time of `refine` over that of the training run that it follows, on generated rows."""

from __future__ import annotations

import argparse
import time
import tracemalloc
from functools import partial

from generated import generated
from protocol import Split, percent, print_table
from threadpoolctl import threadpool_limits
from timing import ratio
from training import FRAMEWORKS, aggregated

import esagg_callbacks as esagg


def measure(framework: str, split: Split, memory: bool) -> str:
    started = time.process_time()
    model = aggregated(framework, split, 0, {"learning_rate": 0.1})
    trained = time.process_time()
    if memory:
        tracemalloc.start()
    refined = esagg.refine(model, *((rows.X, rows.y) for rows in (split.train, split.valid)))
    cost = (time.process_time() - trained) / (trained - started)
    peak = f", {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MiB" if memory else ""
    tracemalloc.stop()
    after, before = (split.test_loss(each.predict(split.test.X)) for each in (refined, model))
    return f"{cost:.2f}x ({refined.n_trees} trees, loss {percent(after / before)}{peak})"


def speed_up(framework: str, split: Split, threads: int) -> str:
    """The wall time of `refine` on one thread over that on several."""
    model = aggregated(framework, split, 0, {"learning_rate": 0.1})

    def refine_on(count: int) -> None:
        model.n_threads = count
        with threadpool_limits(count):
            esagg.refine(model, *((rows.X, rows.y) for rows in (split.train, split.valid)))

    return f"{ratio(partial(refine_on, 1), partial(refine_on, threads)):.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[10**k for k in (3, 4, 5, 6)])
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--tasks", nargs="+", default=["regression", "binary"])
    parser.add_argument("--memory", action="store_true", help="trace NumPy's peak, which is slower")
    parser.add_argument("--threads", type=int, help="print the speed-up on so many instead")
    args = parser.parse_args()
    cell = partial(measure, memory=args.memory)
    if args.threads:
        cell = partial(speed_up, threads=args.threads)
    with threadpool_limits(1):
        for framework in args.frameworks:  # so that no import is timed
            measure(framework, generated("binary", 200), False)
        for task in args.tasks:
            table = {}
            for rows in args.rows:
                split = generated(task, rows)
                table[f"{rows:,} rows"] = {f: cell(f, split) for f in args.frameworks}
            print_table(task, table)


if __name__ == "__main__":
    main()
