"""A recording as a file, and its scoring as plain state. See docs/file-format.md."""

import io
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checkpoints.stopping import Patience
from ..core.loss import Link, Loss, Metric, Scoring, Targets
from ..core.loss.losses import parse_loss
from ..core.loss.metrics import parse_metric
from ..exceptions import MissingRowsError
from ..trees.registry import framework_metric

_ARRAYS = ("steps", "rounds", "paths", "costs", "inexact")
_TARGETS = ("y", "weight", "group", "grades")


def encode_recording(
    recording: Checkpoints, raw: bool | None, patience: Patience | None
) -> tuple[dict[str, Any], dict[str, bytes]]:
    loss, metric = recording.scoring.loss, recording.scoring.metric
    manifest = {
        "loss": None if loss.function else [loss.name, loss.parameters, loss.class_weights],
        "output_weights": loss.output_weights,
        "metric": metric and {"name": metric.name, "named": isinstance(metric.source, str)},
        "link": asdict(recording.scoring.link),
        "classes": None if recording.classes is None else recording.classes.tolist(),
        "raw": raw,
        "stop": patience and {k: np.asarray(v).item() for k, v in asdict(patience).items()},
    }
    arrays = {"predictions": recording.margins, "test_predictions": recording.test_margins}
    arrays |= {name: getattr(recording, name) for name in _ARRAYS}
    arrays |= {name: getattr(recording.targets, name) for name in _TARGETS}
    files = {}
    for name, array in arrays.items():
        if array is not None:
            np.save(buffer := io.BytesIO(), np.asarray(array), allow_pickle=False)
            files[f"{name}.npy"] = buffer.getvalue()
    return manifest, files


def decode_recording(
    manifest: dict[str, Any], files: dict[str, bytes], loss: Loss | None, metric: Metric | None
) -> Checkpoints:
    arrays = {
        name.removesuffix(".npy"): np.load(io.BytesIO(content), allow_pickle=False)
        for name, content in files.items()
    }
    if loss is None and manifest["loss"] is None:
        raise ValueError("its loss was a function, which is not saved. Pass loss= again.")
    loss = loss or Loss.from_json([*manifest["loss"], manifest.get("output_weights")])
    if metric is None and (saved := manifest["metric"]):
        if not saved["named"]:
            raise ValueError(f"its metric {saved['name']!r} was a function. Pass metric= again.")
        metric = parse_metric(saved["name"])
    margins, targets = arrays["predictions"], Targets(arrays["y"], *map(arrays.get, _TARGETS[1:]))
    scoring = Scoring(loss, Link(**manifest["link"]), metric)
    if len(margins):  # without the metric, which may be one that did not survive pickling
        tried = Scoring.tried(loss, scoring.link, None, margins[0], targets)
        scoring = replace(tried, metric=metric)
    return Checkpoints(margins, arrays["rounds"], targets, scoring).having(
        classes=manifest["classes"] and np.array(manifest["classes"]),
        tests=list(arrays["test_predictions"]) if "test_predictions" in arrays else None,
        **{name: arrays[name] for name in _ARRAYS if name in arrays},
    )


def scoring_state(scoring: Scoring) -> dict[str, Any]:
    """For a pickle, which unlike a file may hold the user's functions."""
    loss, metric = scoring.loss, scoring.metric
    weights = loss.class_weights, loss.output_weights
    return {
        "loss": (loss.name, loss.parameters, *weights, loss.function),
        "metric": metric and (metric.name, metric.maximize, metric.source, metric.stands_for_loss),
    }


def scoring_parts(state: dict[str, Any]) -> tuple[Loss, Metric | None]:
    *saved, function = state["loss"]
    loss = parse_loss(function) if function else Loss.from_json(saved)
    return loss, state["metric"] and revived_metric(*state["metric"])


def revived_metric(name: str, maximize: bool, source: Any, stands_for_loss: bool) -> Metric:
    def lost(*_: Any) -> float:
        raise MissingRowsError(f"The metric {name!r} did not survive pickling. Pass metric=.")

    metric: Any = Metric(name, lost, maximize, any_rows=False)
    if isinstance(source, tuple):
        metric = framework_metric(name, maximize, *source)
    elif source is not None:
        metric = parse_metric(source, maximize)
    return replace(metric, stands_for_loss=stands_for_loss)
