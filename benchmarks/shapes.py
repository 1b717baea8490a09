"""Wide, long and sparse inputs, each against the framework's own call. For docs/speed.md."""

from __future__ import annotations

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
from protocol import print_table
from scipy import sparse
from threadpoolctl import threadpool_limits
from timing import cpu_ratio, ratio
from training import FRAMEWORKS
from workloads import Workload, as_frame, make_rows

import esagg_callbacks as esagg

Results = Iterator[tuple[str, str, float]]  # the case, the framework, and our time over theirs


def widened(rows: tuple[Any, Any], features: int) -> tuple[Any, Any]:
    """With constant columns, which cost a prediction their reading and a training run little."""
    X, y = rows
    return np.pad(X, ((0, 0), (0, features - X.shape[1])), constant_values=1), y


def with_rare_columns(rows: int, seed: int) -> tuple[Any, Any]:
    X, y = make_rows("binary", rows, seed, 6)
    rare = sparse.random(rows, 100_000, density=2e-4, rng=np.random.default_rng(seed))
    return sparse.hstack([sparse.csr_matrix(X), rare]).tocsr(), y


def aggregating() -> Results:
    for framework in FRAMEWORKS:
        work = Workload(framework, "binary", 300, 1)
        for features in (20, 2000, 5000):
            train, valid = (widened(make_rows("binary", 3000, s), features) for s in (0, 1))
            booster = work.train(train, (valid[0][:50], valid[1][:50]))
            ours = partial(esagg.aggregate, booster, *valid)
            case = f"`aggregate` on {features:,} features, over one `predict`"
            yield case, framework, cpu_ratio(ours, partial(work.predict, booster, valid[0]))


def loading() -> Results:
    X, y = train = make_rows("binary", 5000, 0)

    def ours(path: Path) -> Any:
        return esagg.AggregatedBooster.load(path).predict(X[:1])

    def theirs(work: Workload, kind: type, path: Path) -> Any:
        booster = kind(model_file=path) if kind is lgb.Booster else kind()
        if kind is not lgb.Booster:
            booster.load_model(path)
        return work.predict(booster, X[:1])

    for framework, suffix in zip(FRAMEWORKS, ("txt", "ubj", "cbm"), strict=True):
        work = Workload(framework, "binary", 1000, 1)
        model = esagg.AggregatedBooster(work.train(train, (X[:50], y[:50])), [10, 1000], [1, 1])
        with tempfile.TemporaryDirectory() as folder:
            ours_path, own_path = (Path(folder, f"model.{s}") for s in ("esagg", suffix))
            model.save(ours_path)
            (native := model.to_native()).save_model(str(own_path))
            own = partial(theirs, work, type(native), own_path)
            times = cpu_ratio(partial(ours, ours_path), own)
        yield "`load` and a first `predict`, over those of its own file", framework, times


def long_run() -> Results:
    (X, y), valid = (make_rows("regression", 1000, seed, 5) for seed in (0, 1))
    for framework in FRAMEWORKS:
        started = time.process_time()
        booster = Workload(framework, "regression", 20_000, 1).train((X, y), valid)
        trained = time.process_time() - started
        models = [esagg.AggregatedBooster(booster, [10, 20_000], [1, 1]) for _ in range(2)]
        started = time.process_time()
        models[0].predict(X[:1])
        seconds = time.process_time() - started
        yield "First `predict` of 20,000 rounds, over their training", framework, seconds / trained
        tracemalloc.start()
        models[1].predict(X[:1])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield "Its peak of Python's and NumPy's memory, in MiB", framework, peak / 2**20


def recording() -> Results:
    sets = {
        "1,000,000 validation rows": (
            make_rows("binary", 100_000, 0),
            make_rows("binary", 10**6, 1),
        ),
        "100,000 sparse features": (with_rare_columns(5000, 0), with_rare_columns(2000, 1)),
    }
    for name, rows in sets.items():
        for framework in ("lightgbm", "xgboost"):
            run = partial(Workload(framework, "binary", 100, 1).train, *rows)
            case = f"Training and `aggregate()` with {name}, over training"
            yield case, framework, cpu_ratio(partial(run, stop=None), run)


def one_wide_row() -> Results:
    X, y = widened(make_rows("regression", 1000, 0), 2000)
    floats = as_frame(X)
    mixed = floats.assign(x20=(y > 0) * 1, x21=pd.Categorical(np.where(y > 1, "a", "b")))
    for kind, X in {"floats": floats, "floats, integers and a category": mixed}.items():
        for framework in FRAMEWORKS:
            work = Workload(framework, "regression", 100, 1)
            booster = work.train((X, y), (X[:50], y[:50]))
            model = esagg.AggregatedBooster(booster, [10, 100], [1, 1])
            model.n_threads = 1
            theirs = partial(work.predict, model.to_native(), X[:1])
            case = f"One row of 2,000 {kind}, an aggregate"
            yield case, framework, cpu_ratio(partial(model.predict, X[:1]), theirs)
        estimator = esagg.AggregatedRegressor(random_state=0).fit(X, y)
        estimator.booster_.n_threads = 1
        theirs = partial(estimator.booster_.to_native().predict, X[:1], num_threads=1)
        case = f"One row of 2,000 {kind}, an estimator"
        yield case, "lightgbm", cpu_ratio(partial(estimator.predict, X[:1]), theirs)


def sparse_estimator() -> Results:
    rows = with_rare_columns(1500, 0)
    ours, theirs = (
        esagg.AggregatedClassifier(random_state=0),
        lgb.LGBMClassifier(verbose=-1, n_jobs=1),
    )
    times = cpu_ratio(partial(ours.fit, *rows), partial(theirs.fit, *rows))
    yield "An estimator on 100,000 sparse features, over one default fit", "lightgbm", times


def threads() -> Results:
    train, valid = make_rows("binary", 5000, 0), make_rows("binary", 50_000, 1)
    for framework in ("lightgbm", "xgboost"):
        booster = Workload(framework, "binary", 300, 1).train(train, train)

        def replay(workers: int, booster: Any = booster) -> None:
            with ThreadPoolExecutor(workers, initializer=threadpool_limits, initargs=[1]) as pool:
                list(pool.map(lambda _: esagg.aggregate(booster, *valid), range(2)))

        case = "Wall time of two replays in two threads, over one after the other"
        yield case, framework, ratio(partial(replay, 2), partial(replay, 1))


def cheap_rounds() -> Results:
    rows = [make_rows("regression", 300, seed, 5) for seed in (0, 1)]
    for rounds in (1000, 2000, 4000):
        run = partial(Workload("catboost", "regression", rounds, 1).train, *rows)
        case = f"{rounds:,} cheap rounds with the callback, over training"
        yield case, "catboost", cpu_ratio(partial(run, stop=None), run)
    seldom = partial(Workload("catboost", "regression", 4000, 1, metric_period=20).train, *rows)
    yield "The same with `metric_period=20`", "catboost", cpu_ratio(partial(seldom, stop=None), run)
    afterwards = cpu_ratio(lambda: esagg.aggregate(run(), *rows[1]), run)
    yield "The same without it, and then `esagg.aggregate`", "catboost", afterwards


def main() -> None:
    parts = [aggregating, loading, long_run, recording, one_wide_row, sparse_estimator, threads]
    parts = {part.__name__: part for part in (*parts, cheap_rounds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    table: dict[str, dict[str, str]] = {}
    with threadpool_limits(1):
        for part in parser.parse_args().parts:
            for case, framework, value in parts[part]():
                table.setdefault(case, dict.fromkeys(FRAMEWORKS, ""))[framework] = f"{value:.3g}"
    print_table("Our CPU time over theirs", table)


if __name__ == "__main__":
    main()
