"""How each public call grows with ten times the rows, columns, classes, rounds or members."""

from __future__ import annotations

import argparse
import pickle
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from protocol import print_table
from threadpoolctl import threadpool_limits
from training import FRAMEWORKS
from workloads import Workload, as_frame, make_rows

import esagg_callbacks as esagg

Calls = Iterator[tuple[str, Callable[[], Any]]]


@dataclass(frozen=True)
class Size:
    rows: int = 1500
    columns: int = 10
    classes: int = 3
    rounds: int = 60
    members: int = 2


def rows_of(size: Size, seed: int) -> tuple[Any, Any]:
    X, z = make_rows("regression", size.rows, seed, size.columns)
    return as_frame(X), pd.qcut(z, size.classes, labels=False)


def calls(framework: str, size: Size, path: Path) -> Calls:
    """A model's calls are each its first, so that nothing is cached."""
    train, valid = rows_of(size, 0), rows_of(size, 1)
    work = Workload(framework, "multiclass", size.rounds, 1, size.classes)
    booster = work.train(train, valid)
    yield "The framework's own training", lambda: work.train(train, valid)
    yield "The callback and `aggregate()`", lambda: work.train(train, valid, stop=None)
    yield "`esagg.aggregate`", lambda: esagg.aggregate(booster, *valid)
    yield "`refine`", lambda: esagg.refine(booster, train, valid)
    yield "`refit`", lambda: esagg.refit(booster, train, valid)
    # Every round has weight, so that the trees grow with the rounds wherever the best one is.
    runs = [esagg.aggregate(booster, *valid, weighting="uniform") for _ in range(size.members)]
    yield "`combine`", lambda: esagg.combine(runs)
    combined = esagg.combine(runs, weighting="uniform")
    yield "`report`", lambda: str(combined.report())
    yield "`average`", lambda: esagg.average(runs)
    uses = {
        "`predict`": lambda model: model.predict(valid[0]),
        "`to_native`": lambda model: model.to_native(),
        "`to_sklearn`": lambda model: model.to_sklearn(),
        "`feature_importances_`": lambda model: model.feature_importances_,
        "`shap_values`": lambda model: model.shap_values(valid[0][: size.rows // 100]),
        "`distill`": lambda model: model.distill(train[0], max_rounds=10),
        "Pickling and unpickling": lambda model: pickle.loads(pickle.dumps(model)),
        "`save`": lambda model: model.save(path),
    }
    for name, use in uses.items():
        model = esagg.average([esagg.combine([run], weighting="uniform") for run in runs])
        yield name, lambda use=use, model=model: use(model)
    yield "`load`", lambda: esagg.AggregatedBooster.load(path)


def seconds(call: Callable[[], Any]) -> float:
    started = time.process_time()
    call()
    return time.process_time() - started


def peak_bytes(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [field.name for field in fields(Size)]
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--sizes", nargs="+", choices=names, default=names)
    parser.add_argument("--memory", action="store_true", help="Python's and NumPy's peak instead")
    args = parser.parse_args()
    cost = peak_bytes if args.memory else seconds
    warnings.simplefilter("ignore", esagg.AggregationWarning)

    def costs(framework: str, size: Size) -> pd.Series:
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            return pd.Series({k: cost(c) for k, c in calls(framework, size, Path(folder, "model"))})

    for framework in args.frameworks:
        base = np.minimum(costs(framework, Size()), costs(framework, Size()))  # one has imports
        table = {"Over training": base / base.iloc[0]}
        for name in args.sizes:
            larger = replace(Size(), **{name: 10 * getattr(Size, name)})
            table[f"10x {name}"] = costs(framework, larger) / base
        print_table(framework, pd.DataFrame(table).map("{:.2g}".format).to_dict("index"))


if __name__ == "__main__":
    main()
