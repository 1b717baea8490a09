"""Peak memory of recording, and how Dask aggregation scales, at 1M and 10M validation rows."""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import lightgbm as lgb
import numpy as np
from protocol import print_table
from workloads import make_rows

import esagg_callbacks as esagg

PARAMS = {"learning_rate": 0.3, "num_leaves": 8, "verbose": -1}
ROUNDS = 100
MODES = {
    "default": {},
    "Every(1)": {"schedule": esagg.Every(1)},
    "Every(1), online=True": {"schedule": esagg.Every(1), "online": True},
}


def recording_peak(rows: int, options: dict[str, Any]) -> tuple[float, int]:
    """Bytes that NumPy and Python hold at most while training and aggregating, and checkpoints."""
    train = lgb.Dataset(*make_rows("regression", 500, 0, features=4), params=PARAMS)
    valid = lgb.Dataset(*make_rows("regression", rows, 1, features=4), train, params=PARAMS)
    valid.construct()
    callback = esagg.LightGBMCallback(stop=None, **options)
    import scipy.optimize  # noqa: F401  (so that importing it is not counted)

    tracemalloc.start()
    lgb.train(PARAMS, train, ROUNDS, [valid], callbacks=[callback])
    checkpoints = len(callback.aggregate().rounds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, checkpoints


def on_a_cluster(rows: int) -> tuple[float, float]:
    """Seconds, and the peak resident bytes of this process, which is client and scheduler."""
    import dask.array as da
    from distributed import LocalCluster, wait

    booster = lgb.train(PARAMS, lgb.Dataset(*make_rows("regression", 500, 0, features=4)), ROUNDS)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, cluster.get_client() as client:
        rng = da.random.default_rng(0)
        X = rng.normal(size=(rows, 4), chunks=(250_000, 4))
        y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2:]).sum(axis=1) / 2
        X, y = client.persist([X, y + rng.normal(size=rows, chunks=250_000)])
        wait([X, y])
        esagg.dask.aggregate(booster, X[:1000].rechunk(500), y[:1000])  # the workers' imports
        started = time.perf_counter()
        esagg.dask.aggregate(booster, X, y)
        seconds = time.perf_counter() - started
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["recording", "dask"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000, 10_000_000])
    args = parser.parse_args()
    table: dict[str, dict[str, str]] = {}
    if args.part == "recording":
        for mode, options in MODES.items():
            for rows in args.rows:
                peak, kept = recording_peak(rows, options)
                cell = f"{peak / 2**20:,.0f} MiB, {peak / (8 * rows):.0f}x one checkpoint ({kept})"
                table.setdefault(mode, {})[f"{rows:,} rows"] = cell
        print_table("Peak memory (checkpoints)", table)
        return
    results = {}
    for rows in args.rows:  # each in a new process, since peak memory never goes down
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            results[rows] = np.array(executor.submit(on_a_cluster, rows).result())
        seconds, peak = results[rows] / results[args.rows[0]]
        table[f"{rows:,}"] = {
            "Time": f"{results[rows][0]:.1f} s, {seconds:.1f}x",
            "Peak memory of the client": f"{results[rows][1] / 2**20:.0f} MiB, {peak:.2f}x",
        }
    print_table("Validation rows", table)


if __name__ == "__main__":
    main()
