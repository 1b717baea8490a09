"""Having MLflow's autolog end on the metrics of the model that it logs."""

from __future__ import annotations

from typing import Any, NamedTuple

from .document import BLEND_MARK
from .library import xgb


class Autologger(NamedTuple):
    """It adds the best round's metrics only after XGBoost's own `early_stopping_rounds`."""

    callback: Any
    call: dict[str, Any]

    @classmethod
    def of(cls, call: dict[str, Any]) -> Autologger | None:
        theirs = (each for each in call["callbacks"] if type(each).__module__.startswith("mlflow."))
        return next((cls(each, call) for each in theirs), None)

    def end_on(self, booster: xgb.Booster, log: dict[str, dict[str, list[Any]]]) -> None:
        """With one more step. `log` is the run's."""
        rounds = max(
            (len(each) for metrics in log.values() for each in metrics.values()), default=0
        )
        if not rounds:
            return
        if booster.attr(BLEND_MARK):
            function = self.call["custom_metric"] or self.call.get("feval")
            line = booster.eval_set(self.call["evals"], 0, function, callable(self.call["obj"]))
            values = dict(part.rsplit(":", 1) for part in line.split("\t")[1:])
            last = {
                name: {metric: [float(values[f"{name}-{metric}"])] for metric in metrics}
                for name, metrics in log.items()
            }
        else:
            end = booster.best_iteration + 1 + rounds - booster.num_boosted_rounds()
            last = {
                name: {metric: each[:end] for metric, each in metrics.items()}
                for name, metrics in log.items()
            }
        self.callback.after_iteration(booster, rounds, last)
