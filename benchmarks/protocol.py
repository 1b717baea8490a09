"""What the accuracy and search benchmarks share: splits, test loss, stored results, summaries."""

from __future__ import annotations

import argparse
import ast
import hashlib
import json
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance, mean_squared_error
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from esagg_callbacks.core.tuning import TUNED, Tuning

MAX_ROWS = 8000
MAX_ROUNDS = 2000
PATIENCE = 50
TASKS = ("regression", "binary", "multiclass")
QUANTILE = 0.9
LARGE_ROWS = 20_000
OUR_CODE = ("esagg_callbacks", "benchmarks")


@dataclass
class Rows:
    X: pd.DataFrame
    y: np.ndarray
    offset: np.ndarray | None = None  # the log of a count's exposure


@dataclass
class Split:
    task: str  # one of TASKS, "quantile" or "count"
    n_classes: int
    train: Rows
    valid: Rows
    test: Rows

    @property
    def train_and_valid(self) -> Rows:
        parts = (self.train, self.valid)
        offset = None if self.train.offset is None else np.concatenate([p.offset for p in parts])
        return Rows(pd.concat([p.X for p in parts]), np.concatenate([p.y for p in parts]), offset)

    def test_loss(self, predictions: np.ndarray) -> float:
        if self.task == "regression":
            return float(mean_squared_error(self.test.y, predictions))
        if self.task == "quantile":
            return float(mean_pinball_loss(self.test.y, predictions, alpha=QUANTILE))
        if self.task == "count":
            return float(mean_poisson_deviance(self.test.y, predictions))
        p = np.asarray(predictions, dtype=float)
        if p.ndim == 2:
            p = p / p.sum(axis=1, keepdims=True)  # float32 rows miss 1 by a rounding error
        return float(log_loss(self.test.y, p, labels=range(self.n_classes)))


def load_split(
    data: Path, name: str, seed: int, max_rows: int | None = MAX_ROWS, task: str | None = None
) -> Split:
    """Sample down to `max_rows` and split 60/20/20, stratified for classification."""
    task = task or pd.read_csv(data / "index.csv", index_col="name").loc[name, "task"]
    has_classes = task in ("binary", "multiclass")
    X = pd.read_parquet(data / f"{name}.parquet")
    target = X.pop("target")
    offset = np.log(X.pop("exposure").to_numpy(float)) if "exposure" in X else None
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    y = pd.factorize(target, sort=True)[0] if has_classes else target.to_numpy(float)

    def cut(rows: np.ndarray, size: float) -> list[np.ndarray]:
        strata = y[rows] if has_classes else None
        return train_test_split(rows, train_size=size, random_state=seed, stratify=strata)

    rows = np.arange(len(y))
    if max_rows is not None and len(rows) > max_rows:
        rows = cut(rows, max_rows)[0]
    train, rest = cut(rows, 0.6)
    parts = [
        Rows(X.iloc[r], y[r], None if offset is None else offset[r])
        for r in (train, *cut(rest, 0.5))
    ]
    return Split(task, int(y.max()) + 1 if has_classes else 0, *parts)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="Parquet files and index.csv")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--sets", nargs="+", help="default: every regression and class set")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--tune", nargs="+", type=tune, metavar="NAME=VALUE", help="see Tuning")
    return parser


def tune(setting: str) -> None:
    name, _, value = setting.partition("=")
    setattr(TUNED, name, ast.literal_eval(value))


def set_names(
    args: argparse.Namespace, tasks: Iterable[str] = TASKS, large: bool = False
) -> list[str]:
    index = pd.read_csv(args.data / "index.csv")
    index = index[index["rows"] >= LARGE_ROWS] if large else index
    return args.sets or sorted(index.loc[index["task"].isin(tasks), "name"])


def measured_versions(code: Iterable[str]) -> dict[str, str]:
    """The last commit to the files in `code`, any edits since, and the frameworks."""

    def git(*arguments: str) -> bytes:
        command = ["git", *arguments, "--", *code]
        return subprocess.check_output(command, cwd=Path(__file__).parents[1])

    commit, edits = git("log", "-1", "--format=%h").decode().strip(), git("diff", "HEAD")
    ours = f"{commit}+{hashlib.sha1(edits).hexdigest()[:7]}" if edits else commit
    if Tuning() != TUNED and "esagg_callbacks" in code:
        ours += f" {TUNED}"
    return {"esagg": ours} | {name: version(name) for name in ("lightgbm", "xgboost", "catboost")}


def run_missing(
    path: Path,
    jobs: Iterable[dict[str, Any]],
    run: Callable[..., dict[str, Any]],
    code: Iterable[str] = OUR_CODE,
) -> pd.DataFrame:
    """Run the jobs that `path` does not hold yet, one JSON line each, and return all of them.

    Results from before a change to `code`, or of other releases of the frameworks, do not count.
    """
    versions = measured_versions(code)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()

    def stored() -> dict[str, dict[str, Any]]:
        lines = map(json.loads, path.read_text().splitlines())
        return {
            json.dumps(line["job"]): line["result"]
            for line in lines
            if line.get("versions") == versions
        }

    jobs = list(jobs)
    for job in tqdm(jobs, desc=path.stem):
        if json.dumps(job) not in stored():
            with threadpool_limits(1):
                result = run(**job)
            with path.open("a") as file:
                file.write(json.dumps({"job": job, "versions": versions, "result": result}) + "\n")
    results = stored()
    return pd.DataFrame([job | results[json.dumps(job)] for job in jobs])


def ratio_per_set(ours: pd.Series, baseline: pd.Series) -> pd.Series:
    """Geometric mean over seeds; both series are indexed by (name, seed)."""
    return (ours / baseline).dropna().groupby("name").agg(gmean)


def percent(ratio: float) -> str:
    return f"{100 * (ratio - 1):+.2f}%"


def summarise(ratios: pd.Series) -> dict[str, str]:
    samples = np.random.default_rng(0).choice(ratios.to_numpy(), (5000, len(ratios)))
    low, high = np.quantile(gmean(samples, axis=1), [0.025, 0.975])
    return {
        "Mean": percent(gmean(ratios)),
        "95% interval": f"{percent(low)} to {percent(high)}",
        "Median": percent(ratios.median()),
        "Sets won": f"{(ratios < 1 - 1e-6).mean():.0%}",
        "Worst set": f"{percent(ratios.max())} ({ratios.idxmax()})",
    }


def print_table(title: str, rows: dict[str, dict[str, str]]) -> None:
    """As Markdown, ready for the docs."""
    columns = list(next(iter(rows.values())))
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(row.get(column, "") for column in columns)] for name, row in rows.items()]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
