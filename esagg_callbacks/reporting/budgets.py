"""Held-out loss against a model's size and speed, for choosing a budget."""

from typing import Any

import numpy as np

from ..core.checks import import_extra
from .table import ResultTable

EARLY_STOPPING = "early stopping"
_COSTS = {"rounds": "Rounds", "bytes": "Bytes of the native model", "seconds": "Seconds to predict"}


class BudgetTable(ResultTable):
    """One row for each model. `metric` names what its column `validation` holds."""

    metric = ""

    def plot(self, axes: Any = None) -> Any:
        """Draw the metric against rounds, bytes and prediction time, and return the three axes."""
        pyplot = import_extra("matplotlib.pyplot", "plot")
        if axes is None:
            axes = pyplot.subplots(1, 3, figsize=(11, 3.5), sharey=True, layout="constrained")[1]
        if np.size(axes) != len(_COSTS):
            raise ValueError(f"plot draws three panels, but got {np.size(axes)} axes.")
        stopped, *ours = self
        for ax, (cost, label) in zip(np.ravel(axes), _COSTS.items(), strict=True):
            ax.plot(*zip(*((row[cost], row["validation"]) for row in ours), strict=True), "o-")
            ax.plot(stopped[cost], stopped["validation"], "s", color="C1", label=EARLY_STOPPING)
            ax.axhline(stopped["validation"], color="C1", linestyle=":")
            ax.set(xscale="log", xlabel=label)
            ax.xaxis.set_minor_formatter("")
        np.ravel(axes)[0].set_ylabel(self.metric, parse_math=False)
        np.ravel(axes)[0].legend()
        return axes
