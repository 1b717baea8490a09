"""A recording as a file. See docs/file-format.md."""

from __future__ import annotations

import io
from dataclasses import asdict
from typing import Any

import numpy as np

from . import archive
from .checks import Array
from .links import Link
from .losses import Loss, parse_loss
from .metrics import Metric, parse_metric
from .recording import Recording
from .scoring import Scoring
from .stopping import Patience, Progress
from .targets import Targets


def _npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def save_recording(recording: Recording, path: archive.PathLike) -> None:
    scoring, patience = recording.scoring, recording._progress.patience
    loss, metric = scoring.loss, scoring.metric
    manifest = {
        "loss": None if loss.function else [loss.name, loss.parameters, loss.class_weights],
        "output_weights": loss.output_weights,
        "metric": metric and {"name": metric.name, "named": metric.named},
        "link": asdict(scoring.link),
        "classes": None if recording.classes is None else recording.classes.tolist(),
        "raw": recording._raw,
        "stop": patience and {"rounds": int(patience.rounds), "growth": float(patience.growth)},
    }
    names = ("predictions", "test_predictions", "steps", "rounds", "paths", "costs", "inexact")
    arrays = {name: getattr(recording, name) for name in names} | {
        name: getattr(recording.targets, name) for name in ("y", "weight", "group", "grades")
    }
    files = {f"{name}.npy": _npy(array) for name, array in arrays.items() if array is not None}
    archive.save(path, "recording", manifest, files)


def load_recording(
    path: archive.PathLike, loss: Any, metric: Metric | None, max_bytes: int
) -> Recording:
    def build(manifest: dict[str, Any], files: dict[str, bytes]) -> Recording:
        arrays = {
            name.removesuffix(".npy"): np.load(io.BytesIO(content), allow_pickle=False)
            for name, content in files.items()
        }
        targets = Targets(arrays["y"], *map(arrays.get, ("weight", "group", "grades")))
        margins, link = arrays["predictions"], Link(**manifest["link"])
        parts = _loss(manifest, loss), link, metric or _metric(manifest["metric"])
        scoring = Scoring.checked(*parts, margins[0], targets) if len(margins) else Scoring(*parts)
        classes = manifest["classes"] and np.array(manifest["classes"])
        tests = arrays.get("test_predictions")
        recording = Recording.of(margins, arrays["steps"], targets, scoring, tests, classes)
        recording.rounds, recording.paths, recording.costs = (
            arrays[name] for name in ("rounds", "paths", "costs")
        )
        recording.inexact = arrays.get("inexact")
        recording._raw = manifest["raw"]
        recording._progress = Progress(manifest["stop"] and Patience(**manifest["stop"]))
        return recording

    return archive.load(path, "recording", max_bytes, build)


def _loss(manifest: dict[str, Any], given: Any) -> Loss:
    if given is not None:
        return parse_loss(given)
    if (saved := manifest["loss"]) is None:
        raise ValueError("its loss was a function, which is not saved. Pass loss= again.")
    name, parameters, class_weights = saved
    output_weights = tuple(map(tuple, manifest.get("output_weights") or ())) or None
    return Loss(
        name, tuple(parameters), class_weights and tuple(class_weights), None, output_weights
    )


def _metric(saved: dict[str, Any] | None) -> Metric | None:
    if saved and not saved["named"]:
        raise ValueError(f"its metric {saved['name']!r} was a function. Pass metric= again.")
    return parse_metric(saved["name"]) if saved else None
