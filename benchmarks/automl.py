"""FLAML and AutoGluon on a split. Both count wall time, so leave each a core of its own."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from protocol import Split

# Its default list, less the logistic regression, which fails with current scikit-learn.
FLAML_LEARNERS = ["lgbm", "rf", "xgboost", "extra_tree", "xgb_limitdepth", "sgd", "catboost"]


def flaml(split: Split, seed: int, budget: float, validation: str) -> dict[str, Any]:
    """`validation` is its `eval_method`: with "auto", a short budget gets a holdout of a tenth."""
    from flaml import AutoML

    task, metric = ("classification", "log_loss") if split.n_classes else ("regression", "mse")
    rows, started = split.train_and_valid, time.process_time()
    model = AutoML(task=task, metric=metric, time_budget=budget, n_jobs=1, seed=seed, verbose=0)
    X = rows.X.reset_index(drop=True)
    model.fit(X, rows.y, estimator_list=FLAML_LEARNERS, eval_method=validation)
    seconds = time.process_time() - started
    predict = model.predict_proba if split.n_classes else model.predict
    return {
        "loss": split.test_loss(predict(split.test.X)),
        "seconds": seconds,
        "validation_loss": float(model.best_loss),
        "has_holdout": model._state.eval_method == "holdout",
        "release": version("flaml"),
    }


def autogluon(
    split: Split, seed: int, python: Path, preset: str, limit: float | None
) -> dict[str, Any]:
    """`python` is that of AutoGluon's own environment, since it pins older frameworks.

    AutoGluon takes no seed, so only the split follows it.
    """
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), split.train_and_valid
        rows.X.assign(target=rows.y).to_parquet(folder / "train.parquet", index=False)
        split.test.X.to_parquet(folder / "test.parquet", index=False)
        job = json.dumps({"task": split.task, "preset": preset, "limit": limit})
        script = Path(__file__).with_name("autogluon_job.py")
        subprocess.run([python, script, folder, job], check=True)
        result = json.loads((folder / "result.json").read_text())
    return {"loss": split.test_loss(np.array(result.pop("predictions")))} | result
