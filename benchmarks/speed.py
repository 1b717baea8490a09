"""Speed as ratios within one run. Prints the tables of docs/speed.md. Run it on an idle machine."""

from __future__ import annotations

import argparse
import compileall
import subprocess
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from protocol import TASKS, print_table
from scipy.optimize import minimize
from scipy.special import expit
from threadpoolctl import threadpool_limits
from timing import best_times, ratio
from tqdm import tqdm
from training import FRAMEWORKS
from workloads import Workload, as_frame, make_rows

import esagg_callbacks as esagg

# Rounds: (training rows, features) that make a run of about a second or more.
SHAPES = {100: (200_000, 20), 500: (25_000, 20), 3000: (2_000, 5)}


def training(work: Workload) -> Iterator[tuple[str, float]]:
    rows, features = SHAPES[work.rounds]
    rows //= 2 if work.task == "multiclass" else 1
    convert = as_frame if work.threads == 2 else np.asarray
    sets = [make_rows(work.task, n, seed, features) for seed, n in enumerate((rows, rows // 4))]
    run = partial(work.train, *[(convert(X), y) for X, y in sets])
    yield "Training and aggregate()", ratio(partial(run, stop=None), run)


def prediction(work: Workload, boosters: dict[Any, Any]) -> Iterator[tuple[str, float]]:
    key = work.framework, work.task, work.rounds
    if key not in boosters:
        X, y = make_rows(work.task, 5000, 0)
        boosters[key] = work.train((as_frame(X), y), (as_frame(X[:50]), y[:50]))
    booster = boosters[key]
    if work.framework == "xgboost":
        booster.set_param("nthread", work.threads)
    schedule = esagg.Geometric(count=50, total=work.rounds)
    rounds = [r for r in range(1, work.rounds + 1) if schedule.is_due(r, 0, None)]
    model = esagg.AggregatedBooster(booster, rounds, np.ones(50))
    model.n_threads = work.threads
    batch = "Batch, 500 rounds or more" if work.rounds >= 500 else "Batch, 100 rounds"
    sizes = {10_000: batch, 1: "One row"}
    if (work.task, work.threads) == ("binary", 2) and work.rounds <= 500:
        sizes[1_000_000] = batch
    for (rows, name), convert in product(sizes.items(), (np.asarray, as_frame)):
        if rows > 10_000 and convert is not (as_frame if work.rounds == 100 else np.asarray):
            continue
        X = convert(make_rows(work.task, rows, 1)[0])
        ours = partial(model.predict, X)
        yield name, ratio(ours, partial(work.predict, booster, X))
        if rows <= 10_000 and work.rounds == 500:
            once = best_times(ours, seconds=0.05)[0]
            replay = best_times(
                lambda X=X: [work.predict(booster, X, r, raw=True) for r in rounds],
                seconds=0.1,
                at_least=1,
            )[0]
            kind = "one row" if rows == 1 else "batch"
            yield f"Speed-up over 50 predict calls, {kind}", replay / once


def solver() -> None:
    rng = np.random.default_rng(0)
    signal, drift = rng.normal(size=(2, 1_000_000))
    y = rng.random(len(signal)) < expit(1.5 * signal)
    path = np.empty((60, len(y)))
    for k, t in enumerate(np.geomspace(0.02, 4, 60)):
        drift += 0.3 * rng.normal(size=len(y))
        path[k] = 1.5 * signal * (1 - np.exp(-3 * t)) + 0.1 * t * drift

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        z = weights @ path
        loss = np.mean(np.maximum(z, 0) - y * z + np.log1p(np.exp(-np.abs(z))))
        return loss, path @ (expit(z) - y) / len(y)

    def ours() -> np.ndarray:
        return esagg.Recording(path, y, loss="log_loss").weights("stack")

    def slsqp(tolerance: float) -> np.ndarray:
        total = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
        options = {"bounds": [(0, 1)] * 60, "constraints": total, "options": {"maxiter": 999}}
        start = np.full(60, 1 / 60)
        return minimize(loss_and_gradient, start, jac=True, tol=tolerance, **options).x

    tracemalloc.start()
    optimum = loss_and_gradient(ours())[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The loosest setting at which SLSQP comes within 1e-7 of our loss.
    for tolerance in 10.0 ** -np.arange(6, 14):
        if loss_and_gradient(slsqp(tolerance))[0] <= optimum * (1 + 1e-7):
            break
    share = ratio(ours, partial(slsqp, tolerance))
    print(f"\nWeights for 60 x 1M binary rows: {share:.2f} of SLSQP's time (tol={tolerance:g}),")
    print(f"with extra memory of {peak / path.nbytes:.2f} of the recording.")


def importing() -> None:
    def command(code: str) -> Callable[[], Any]:
        return partial(subprocess.run, [sys.executable, "-c", code], check=True)

    compileall.compile_dir(Path(esagg.__file__).parent, quiet=1)  # as pip has done for NumPy
    for code in ("import esagg_callbacks", "from esagg_callbacks import LightGBMCallback"):
        print(f"{code}: {ratio(command(code), command('import numpy'), 2):.2f} of import numpy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["training", "prediction", "solver", "import"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--rounds", nargs="+", type=int, choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--each", action="store_true", help="print every case, too")
    args = parser.parse_args()
    measures = {"training": training, "prediction": partial(prediction, boosters={})}
    cases = product(
        measures.keys() & args.parts, args.frameworks, args.tasks, args.rounds, args.threads
    )
    rows = []
    for part, *case in tqdm(sorted(cases)):
        with threadpool_limits((work := Workload(*case)).threads):
            for what, value in measures[part](work):
                rows.append({"what": what, "framework": work.framework, "ratio": value})
                if args.each:
                    tqdm.write(f"{work} {what}: {value:.3f}")
    if rows:
        groups = pd.DataFrame(rows).groupby(["what", "framework"], sort=False)["ratio"]
        cells = groups.agg(lambda r: f"{r.median():.2f} ({r.min():.2f} to {r.max():.2f})")
        print_table("Median (range)", cells.unstack(sort=False).to_dict("index"))
    if "solver" in args.parts:
        with threadpool_limits(1):
            solver()
    if "import" in args.parts:
        importing()


if __name__ == "__main__":
    main()
