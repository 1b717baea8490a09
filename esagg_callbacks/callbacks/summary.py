"""What a pickled callback keeps of its run: the trees and the default weights, and no rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import storage
from ..booster import AggregatedBooster
from ..core.losses import Loss, parse_loss
from ..core.metrics import Metric, parse_metric
from ..core.recording import Recording
from ..core.scoring import Scoring
from ..core.weighting import Recipe
from ..frameworks import trees_of
from ..frameworks.trees import Trees
from ..member import Member
from ..runs import Fold, OnlineRun, Run


def require_own_model(fitted: Any, recorded: Trees) -> None:
    fitted = getattr(fitted, "boosters", [fitted])[0]  # what LightGBM's `cv` returns
    if not recorded.starts_like(trees_of(fitted)):
        raise ValueError(
            "This model is from another run than the callback recorded last. Pass the model that "
            "was trained with it, or call esagg_callbacks.aggregate on this one."
        )


@dataclass
class Summary:
    recipe: Recipe
    content: bytes = b""  # the default aggregate, with all the trees as they were trained
    history: list[dict[str, float]] = field(default_factory=list)
    losses: Sequence[float] = ()
    loss: Loss | None = None
    metric: tuple[str, bool] | None = None  # its name, and whether that brings it back
    failure: str | None = None  # why the run gave no aggregate

    @classmethod
    def of(cls, run: Run | OnlineRun, recipe: Recipe, history: list[dict[str, float]]) -> Summary:
        model = run.aggregate(recipe)
        content = storage.to_bytes(model._contents(), whole=True)
        source: Any = run.recording if isinstance(run, Run) else run.blends
        losses = [
            float(source.losses[k if isinstance(run, Run) else r])
            for k, r in enumerate(model.rounds)
        ]
        metric = source.scoring.metric
        return cls(
            recipe,
            content,
            history,
            losses,
            source.scoring.loss,
            metric and (metric.name, metric.named),
        )

    def aggregate(
        self, fitted: Any, recipe: Recipe, loss: Any, metric: Metric | None, X: Any, y: Any
    ) -> AggregatedBooster:
        if self.failure is not None:
            raise ValueError(self.failure)
        contents = storage.from_bytes(self.content)
        model = AggregatedBooster.__new__(AggregatedBooster)._restore(contents)
        trees = model.members[0].trees
        if fitted is not None:
            require_own_model(fitted, trees)
        if recipe == self.recipe and loss is None and metric is None and y is None:
            return model
        if X is None or (y is None and trees.carried(X).y is None) or len(model.members) > 1:
            raise ValueError(
                "A pickled callback keeps its default aggregate, but no validation rows. For other "
                "options, pass them again as X_valid= and y_valid=. After cv, call "
                "recording.save before pickling."
            )
        return (
            self._replayed(model.members[0], model, X, y, metric)
            .rescored(loss, None)
            .aggregate(recipe)
        )

    def _replayed(
        self, member: Member, model: AggregatedBooster, X: Any, y: Any, metric: Metric | None
    ) -> Run:
        if metric is None and self.metric is not None:
            if not self.metric[1]:
                raise ValueError(
                    f"The metric {self.metric[0]!r} did not survive pickling. Pass metric=."
                )
            metric = parse_metric(self.metric[0])
        trees = member.trees
        targets = trees.targets(X, y, None, None)
        margins = list(trees.staged(trees.prepare(X, None), member.prefixes))
        scoring = Scoring.checked(
            parse_loss(self.loss), trees.facts.objective.link, metric, margins[0], targets
        )
        recording = Recording.of(margins, model.rounds, targets, scoring, None, trees.facts.labels)
        if not np.isclose(recording.losses, self.losses, rtol=1e-3).any():
            raise ValueError(
                "X_valid and y_valid do not hold the validation rows of the recorded run. Give "
                "weights, offsets and groups in a Dataset, DMatrix or Pool."
            )
        return Run(recording, [[Fold(trees, member.prefixes)]])
