"""One fit of AutoGluon, which `automl.py` starts in AutoGluon's own environment."""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor


def cpu_seconds() -> float:
    """Of this process and of those that it has waited for."""
    return sum(os.times()[:4])


def main(folder: Path, task: str, preset: str, limit: float | None) -> None:
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    metric = "mean_squared_error" if task == "regression" else "log_loss"
    started = cpu_seconds()
    predictor = TabularPredictor("target", task, metric, str(folder / "models"), verbosity=0)
    predictor.fit(train, presets=preset, time_limit=limit, num_cpus=1, num_gpus=0)
    if preset == "medium_quality":  # which holds rows out, where the other preset bags folds
        predictor.refit_full("best", num_cpus=1, num_gpus=0)
    seconds = cpu_seconds() - started
    predict = predictor.predict if task == "regression" else predictor.predict_proba
    result = {
        "predictions": predict(test).to_numpy().tolist(),
        "seconds": seconds,
        "models": sorted({name.split("_")[0] for name in predictor.model_names()}),
        "release": version("autogluon.tabular"),
    }
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), **json.loads(sys.argv[2]))
