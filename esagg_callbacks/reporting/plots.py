"""Four views of a weighted recording."""

from functools import partial
from typing import Any

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checks import import_extra
from .comparison import Weighted, residual_correlation


def plot(blend: Weighted, test: Checkpoints | None, axes: Any) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    if axes is None:
        axes = pyplot.subplots(2, 2, figsize=(10, 7), layout="constrained")[1]
    panels: list[Any] = [partial(_curves, test=test), _weights, _taper, _correlation]
    if not 1 <= np.size(axes) <= len(panels):
        raise ValueError(f"plot draws up to four panels, but got {np.size(axes)} axes.")
    for ax, panel in zip(np.ravel(axes), panels, strict=False):
        panel(ax, blend)
    return axes


def _step_axis(ax: Any, recording: Checkpoints, logarithmic: bool = True) -> None:
    steps = recording.steps
    if logarithmic and steps.min() > 0 and steps.max() > 20 * steps.min():
        ax.set_xscale("log")
    if steps[0] > steps[-1] and not recording.paths.any():
        ax.invert_xaxis()
    ax.set_xlabel("Round" if np.array_equal(steps, recording.rounds) else "Step")


def _curves(ax: Any, blend: Weighted, test: Checkpoints | None) -> None:
    shown = []
    for name, recording, colour in (("validation", blend.recording, "C0"), ("test", test, "C1")):
        if recording is None:
            continue
        for number, path in enumerate(recording.each_path()):
            label = None if number else f"{name}, checkpoints"
            ax.plot(recording.steps[path], recording.losses[path], ".-", color=colour, label=label)
        level = blend.options.blended(recording).loss_of(blend.weights)
        ax.axhline(level, color=colour, linestyle="--", label=f"{name}, aggregate")
        shown += [level, recording.losses.min()]
    # The first rounds are far worse than the rest, and would flatten what matters.
    low, high = min(shown), max(shown)
    reach = max(high - low, 0.1 * abs(high)) or 1
    top = min(high + 2.5 * reach, max(ax.get_ylim()[1], high + 0.2 * reach))
    ax.set_ylim(low - 0.2 * reach, top)
    _step_axis(ax, blend.recording)
    ax.set_ylabel(str(blend.recording.scoring.loss), parse_math=False)
    ax.set_title("Loss")
    ax.legend(fontsize="small")


def _weights(ax: Any, blend: Weighted) -> None:
    for number, path in enumerate(blend.recording.each_path()):
        steps, colour = blend.recording.steps[path], f"C{number}"
        ax.vlines(steps, 0, blend.weights[path], color=colour)
        ax.plot(steps, blend.weights[path], "o", color=colour, markersize=3)
    _step_axis(ax, blend.recording)
    ax.set(title="Weights", ylabel="Weight of the checkpoint")


def _taper(ax: Any, blend: Weighted) -> None:
    recording = blend.recording
    for number, path in enumerate(recording.each_path()):
        remaining = blend.weights[path][::-1].cumsum()[::-1]
        ax.step(recording.steps[path], remaining, where="pre", color=f"C{number}")
    best = recording.steps[recording.best_trained]
    ax.axvline(best, color="grey", linestyle=":", label="best single checkpoint")
    _step_axis(ax, recording, logarithmic=not np.array_equal(recording.steps, recording.rounds))
    ax.set(title="Taper", ylabel="Share of each step that is kept", ylim=(-0.03, 1.03))
    ax.legend(fontsize="small")


def _correlation(ax: Any, blend: Weighted) -> None:
    recording = blend.recording
    chosen, correlation = residual_correlation(recording)
    ax.figure.colorbar(ax.imshow(correlation, origin="lower", aspect="auto"), ax=ax)
    ticks = np.unique(np.linspace(0, len(chosen) - 1, 6).round().astype(int))
    labels = [f"{step:.4g}" for step in recording.steps[chosen[ticks]]]
    ax.set_xticks(ticks, labels)
    ax.set_yticks(ticks, labels)
    ax.set_title("Correlation of the residuals")
