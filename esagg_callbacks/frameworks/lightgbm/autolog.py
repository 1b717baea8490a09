"""Having MLflow's autolog end on the metrics of the blend that it logs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ...core.loss import Link, Targets
from ...model.booster import AggregatedBooster
from .capture import Call
from .library import lgb
from .model_text import ModelText
from .scoring import evaluated_by_lightgbm


class Autologger(NamedTuple):
    rounds: list[dict[str, float]]  # each one's metrics; it ends on those of `best_iteration`
    functions: Sequence[Any]
    name: str  # of the validation set, the only one whose margins are known
    dataset: lgb.Dataset
    targets: Targets
    link: Link
    outline: ModelText

    @classmethod
    def of(cls, call: Call, *validation: Any) -> Autologger | None:
        functions = [call.feval] if callable(call.feval) else call.feval or []
        for each in call.callbacks:
            for inner in each.args if isinstance(each, partial) else ():
                if isinstance(inner, partial) and "eval_results" in inner.keywords:
                    return cls(inner.keywords["eval_results"], functions, *validation)
        return None

    def end_on(self, model: AggregatedBooster, results: Sequence[Any]) -> None:
        """`results` are any round's, and name the metrics."""
        last = model.members[0].n_rounds - 1
        if model.recording is None or last >= len(self.rounds):
            return
        margins = model.recording.blend(model.weights, raw=True)
        with suppress(Exception):  # a failure to log must not cost the user the run
            found = (function(self.link(margins), self.dataset) for function in self.functions)
            lists = (each if isinstance(each, list) else [each] for each in found)
            values = {result[0]: result[1] for each in lists for result in each}
            for metric in {each[1] for each in results if each[0] == self.name} - values.keys():
                function = evaluated_by_lightgbm(metric, self.outline).function
                values[metric] = function(margins, self.targets, self.link)
            for metric, value in values.items():
                self.rounds[last][f"{self.name}-{metric}".replace("@", "_at_")] = value
