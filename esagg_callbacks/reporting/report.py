"""The report on an aggregate."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.checkpoints import sums
from ..core.checkpoints.base import Checkpoints
from ..core.checks import Array
from ..core.loss import Targets
from ..core.loss.scoring import check_shapes, targets_for
from ..core.loss.targets import join_targets
from ..core.weights.rules import Softmax, eta_grid
from .comparison import MODELS, Weighted, alternatives, cross_fitted, intervals, on_test
from .diagnosis import diagnose
from .plots import plot
from .table import ResultTable

_NOTE = (
    "'validation' is measured on the rows that fitted the weights, so it flatters the aggregate "
    "and the best checkpoint. 'cross fitted' scores each row with weights fitted on the others. "
    "An interval is for the aggregate's value less that row's, at 95%."
)


def _plain(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


class Report:
    """Prints as text, and renders in a notebook.

    Attributes
    ----------
    comparison : the aggregate, the best and the last checkpoint, and the uniform average
    paths : each path's share of the weight, where the model has several
    budgets : what smaller values of `max_rounds` would give
    diagnoses : dict from a short code to a message, for each problem that was found
    """

    def __init__(
        self, blends: Sequence[Weighted], y_test: Any, sample_weight: Any, group: Any
    ) -> None:
        self._blends = blends
        self._scoring = blends[0].blended.scoring.for_other_rows()
        self._targets = join_targets([blend.recording.targets for blend in blends])
        self._test = None if y_test is None else self._test_targets(y_test, sample_weight, group)

    def __getstate__(self) -> dict[str, Any]:
        """The tables, and the validation margins for `plot`. Nothing of the test rows."""
        for name in "comparison", "paths", "budgets", "diagnoses", "_title":
            getattr(self, name)
        blends = [
            blend._replace(recording=blend.recording.having(tests=None), trees_used=None)
            for blend in self._blends
        ]
        return vars(self) | {"_blends": blends, "_test": None}

    def _test_targets(self, y: Any, sample_weight: Any, group: Any) -> Targets:
        shapes = {(m := blend.recording.test_margins) and m[0].shape for blend in self._blends}
        first = self._blends[0].recording
        if first.test_margins is None or len(shapes) > 1:
            raise ValueError(
                "y_test needs predictions for the test rows: give every run the same X_test, "
                "or the Recording its test_predictions."
            )
        loss = self._scoring.loss
        targets = targets_for(loss, y, sample_weight, group, first.classes)
        if first.targets.group is not None and targets.group is None:
            raise ValueError("The test rows need their queries too: pass group=.")
        check_shapes(loss, first.test_margins[0], targets)
        return targets

    def _test_recording(self, blend: Weighted) -> Checkpoints | None:
        if self._test is None or blend.recording.test_margins is None:
            return None
        return blend.recording.with_rows(blend.recording.test_margins, self._test)

    def _on_validation(self, weights: Sequence[Array]) -> Array:
        pairs = zip(self._blends, weights, strict=True)
        return np.concatenate([sums.blend(blend.blended.margins, each) for blend, each in pairs])

    def _row(self, weights: Sequence[Array]) -> dict[str, Any]:
        """Size and scores of one blend, given as weights for each blend."""
        pairs, value = list(zip(self._blends, weights, strict=True)), self._scoring.metric_value
        counts = [blend.trees_used(each) for blend, each in pairs if blend.trees_used]
        test = self._test and value(on_test(self._blends, weights), self._test)
        return {
            "trees": sum(counts) if counts else None,
            "validation": _plain(value(self._on_validation(weights), self._targets)),
            "test": None if test is None else _plain(test),  # type: ignore[arg-type]
        }

    @cached_property
    def comparison(self) -> ResultTable:
        per_blend = [[blend.weights, *alternatives(blend.recording)] for blend in self._blends]
        rivals = list(zip(*per_blend, strict=True))
        crossed = [np.concatenate(m) for m in zip(*map(cross_fitted, self._blends), strict=True)]
        crossed_ranges = intervals(crossed, self._targets, self._scoring)
        test_ranges: Sequence[Any] = [None] * len(MODELS)
        if self._test is not None:
            tests = [on_test(self._blends, weights) for weights in rivals]
            test_ranges = intervals(tests, self._test, self._scoring)
        table = ResultTable()
        for place, model in enumerate(MODELS):
            row = {"model": model} | self._row(rivals[place])
            test = row.pop("test")
            row["cross_fitted"] = _plain(self._scoring.metric_value(crossed[place], self._targets))
            row["cross_fitted_interval"] = crossed_ranges[place]
            table.append(row | {"test": test, "test_interval": test_ranges[place]})
        return table

    @cached_property
    def paths(self) -> ResultTable:
        table = ResultTable()
        for blend in self._blends:
            recording = blend.recording
            for path in recording.each_path():
                best = recording.scoring.sign * recording.scores[path].min()
                share = float(blend.share * blend.weights[path].sum())
                row = {"path": str(recording.kinds[path[0]]), "share": share}
                table.append(row | {"checkpoints": len(path), "best_alone": _plain(best)})
        return table

    @cached_property
    def budgets(self) -> ResultTable:
        used = max(blend.recording.cost_of(blend.weights) for blend in self._blends)
        cheapest = max(
            blend.recording.costs[blend.recording.rounds >= (blend.options.start or 0)].min()
            for blend in self._blends
        )
        table = ResultTable()
        for budget in sorted(
            {max(int(used * share), int(cheapest)) for share in (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)}
        ):
            weights = [
                blend.weights
                if budget >= blend.recording.cost_of(blend.weights)
                else replace(blend.options, max_rounds=budget).weights(blend.recording)
                for blend in self._blends
            ]
            table.append({"max_rounds": budget * len(self._blends)} | self._row(weights))
        return table

    def eta_sweep(self, etas: Iterable[float] | None = None) -> ResultTable:
        """What `Softmax(eta)` gives, from near-uniform weights to all on the best checkpoint."""
        table = ResultTable()
        for eta in eta_grid(self._blends[0].recording.losses) if etas is None else etas:
            rule = Softmax(float(eta))
            weights = [
                replace(f.options, weighting=rule).weights(f.recording) for f in self._blends
            ]
            spread = float(1 / (weights[0] @ weights[0]))
            table.append({"eta": float(eta), "effective_checkpoints": spread} | self._row(weights))
        return table

    @cached_property
    def diagnoses(self) -> dict[str, str]:
        found = [diagnose(blend, self._test_recording(blend)) for blend in self._blends]
        # In an average, what holds for a few members is not true of the whole.
        return {
            code: message
            for each in found
            for code, message in each.items()
            if 2 * sum(code in other for other in found) > len(found)
        }

    def plot(self, axes: Any = None) -> Any:
        """Draw the loss curves, weights, taper and residual correlation, and return the axes.

        Given one to four matplotlib axes, it fills them in that order. Of an average, the first
        member is drawn.
        """
        return plot(self._blends[0], self._test_recording(self._blends[0]), axes)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON. `"metrics"` is flat and numeric, for experiment trackers."""
        metrics = {
            f"{row['model']}_{key}": row[key]
            for row in self.comparison
            for key in ("validation", "cross_fitted", "test", "trees")
            if row[key] is not None
        }
        return {
            "metric": self._scoring.metric_name,
            "maximize": self._scoring.sign < 0,
            "validation_rows": len(self._targets),
            "note": _NOTE,
            "metrics": metrics,
            "comparison": [dict(row) for row in self.comparison],
            "paths": [dict(row) for row in self.paths],
            "budgets": [dict(row) for row in self.budgets],
            "diagnoses": dict(self.diagnoses),
            "steps": np.concatenate([blend.recording.steps for blend in self._blends]).tolist(),
            "weights": np.concatenate(
                [blend.share * blend.weights for blend in self._blends]
            ).tolist(),
        }

    @cached_property
    def _title(self) -> str:
        direction = "higher" if self._scoring.sign < 0 else "lower"
        test = "" if self._test is None else f" and {len(self._test):,} test"
        return (
            f"{self._scoring.metric_name} ({direction} is better), on {len(self._targets):,} "
            f"validation{test} rows"
        )

    def _sections(self) -> list[str | ResultTable]:
        has_trees = self.comparison[0]["trees"] is not None
        title, sized = self._title, ["Smaller models:", self.budgets] if has_trees else []
        paths = ["Paths:", self.paths] if len(self.paths) > 1 else []
        return [title, self.comparison, _NOTE, *paths, *sized, *self.diagnoses.values()]  # type: ignore[list-item]

    def __repr__(self) -> str:
        return "\n\n".join(
            textwrap.fill(part, 100) if isinstance(part, str) else repr(part)
            for part in self._sections()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part._repr_html_()
            for part in self._sections()
        )
