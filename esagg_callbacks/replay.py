"""Recording a model after training, by predicting the validation rows with its prefixes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .core.checks import Array, positive_int
from .core.links import Link
from .core.losses import parse_loss
from .core.metrics import Metric, parse_metric
from .core.parity import scoring_like
from .core.recorder import MEMORY_LIMIT, Shelf, plan_rounds
from .core.recording import Recording
from .core.schedules import Schedule, ScheduleLike, parse_schedule
from .core.scoring import Objective, Scoring
from .core.targets import Targets
from .frameworks.trees import Trees
from .runs import Fold, Run, lazy_test_margins


@dataclass(frozen=True)
class Settings:
    """What to record and how to score it, checked."""

    schedule: Schedule
    loss: Any
    metric: Metric | None
    memory_limit: int

    @classmethod
    def parse(
        cls,
        schedule: ScheduleLike,
        loss: Any,
        metric: Any,
        maximize: bool | None,
        memory_limit: float = MEMORY_LIMIT,
    ) -> Settings:
        whole = isinstance(memory_limit, float) and memory_limit.is_integer()
        return cls(
            parse_schedule(schedule),
            None if loss is None else parse_loss(loss),
            parse_metric(metric, maximize),
            positive_int("memory_limit", int(memory_limit) if whole else memory_limit),
        )


@contextmanager
def about_test_rows() -> Iterator[None]:
    """Say which rows an error is about. The frameworks raise error types of their own."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"X_test cannot be used: {error}") from error


def first_margins(trees: Trees, data: Any) -> Array:
    return next(trees.cumulative(data, [1]))


def prepare_test(trees: Trees, X_test: Any, offset: Any) -> Any:
    """The test rows, converted and tried once."""
    if X_test is None:
        if offset is not None:
            raise ValueError("test_offset= was given without X_test=.")
        return None
    with about_test_rows():
        data = trees.prepare(X_test, offset)
        if not len(first_margins(trees, data)):
            raise ValueError("it has no rows.")
    return data


def as_trained(trees: Trees, loss: Any, data: Any, targets: Targets) -> Trees:
    """The model with the link that the framework applies, or else that its objective implies."""
    trees = trees.with_checked_link(data)
    objective = trees.facts.objective
    if loss is None or loss.link in (None, "identity") or not trees.could_be_custom():
        return trees
    # Margins that were trained through the loss's link fit the labels only by way of it.
    margins = next(trees.cumulative(data, [trees.n_rounds])).astype(float)
    if margins.shape == targets.y.shape:
        with np.errstate(over="ignore"):
            plain, linked = (
                np.mean((p - targets.y) ** 2) for p in (margins, Link(loss.link)(margins))
            )
        if plain <= linked:
            return trees
    task = "multilabel" if targets.y.ndim > 1 and loss.on_classes else objective.task
    link = Link(loss.link) if task == "multilabel" else objective.link
    return trees.having(objective=Objective("custom", task, link))


def with_scoring(
    trees: Trees, settings: Settings, class_counts: Any
) -> tuple[Trees, Metric | None]:
    """The model with the objective that scores it, and the metric to follow."""
    objective = trees.trained_objective(class_counts).with_loss(settings.loss, trees.facts.outputs)
    trees.prefix(1)  # refuses a model that has no earlier states
    return trees.having(objective=objective), settings.metric or trees.trained_metric()


def reference_for(trees: Trees, settings: Settings, metric: Metric | None, X: Any) -> Metric | None:
    """The framework's own evaluation of `metric`, where ours is meant to be the same."""
    objective = trees.facts.objective
    assert objective.loss is not None
    own_loss = settings.loss is None and objective.loss.name != "one_vs_all"
    own_loss &= not objective.loss.is_weighted or trees.weighs_validation
    if settings.metric is not None or objective.name == "custom" or not (metric or own_loss):
        return None
    return trees.reference_metric(X)


def round_margins(trees: Trees, data: Any) -> Iterator[Array]:
    return trees.staged(data, [trees.prefix(r) for r in range(1, trees.n_rounds + 1)])


def plan(
    trees: Trees,
    settings: Settings,
    checkpoint_bytes: int,
    scoring: Scoring,
    scores: Callable[[Scoring], Iterable[float]],
    targets: Targets | None,
) -> tuple[list[int], Scoring]:
    """The checkpoints of a finished model, and their scoring. `scores` covers every round."""
    total = trees.n_rounds
    values = np.full(total, np.nan)
    if settings.schedule.adds_best_and_last:
        values = np.fromiter(scores(scoring), float)
        best = int(np.nan_to_num(values, nan=np.inf).argmin()) + 1
        if other := scoring.instead_of_collapse(best, total, targets):
            scoring, values = other, np.fromiter(scores(other), float)
    shelf = Shelf.within(settings.memory_limit, checkpoint_bytes)
    return plan_rounds(settings.schedule, values.tolist(), shelf), scoring


def replay(
    trees: Trees,
    X: Any,
    targets: Targets,
    offset: Any,
    settings: Settings,
    test: tuple[Any, Any] = (None, None),
    logged_scores: Iterable[float] | None = None,
    scored_as: Any = None,
) -> Run:
    """`test` is X_test and its offset. `logged_scores` saves a search for the best round.

    `scored_as` holds the rows of `X` in the framework's own container.
    """
    trees = trees.adapted_to(X)
    if offset is not None or np.any(trees.carried(X).offset):
        trees = trees.having(needs_offset=True)
    data = trees.prepare(X, offset)
    first = first_margins(trees, data)
    if len(first) != len(targets):
        raise ValueError(f"There are {len(first)} rows of predictions but {len(targets)} labels.")
    trees, metric = with_scoring(
        as_trained(trees, settings.loss, data, targets),
        settings,
        lambda: targets.class_counts(max(trees.facts.outputs, 2)),
    )
    reference = reference_for(trees, settings, metric, X if scored_as is None else scored_as)
    first_scoring = scoring_like(reference, trees.facts.objective, metric, first, targets)
    test_data = prepare_test(trees, *test)

    def scores(scoring: Scoring) -> Iterable[float]:
        if logged_scores is not None and scoring is first_scoring and not scoring.replaced(metric):
            return logged_scores
        return (scoring.sign * scoring.metric_value(m, targets) for m in round_margins(trees, data))

    rounds, scoring = plan(trees, settings, first.nbytes, first_scoring, scores, targets)
    fold = Fold(trees, [trees.prefix(round) for round in rounds], test_data)
    margins = list(trees.staged(data, fold.prefixes))
    labels = trees.facts.labels
    recording = Recording.of(
        margins, np.array(rounds), targets, scoring, lazy_test_margins([fold]), labels
    )
    recording.cut_short = trees.cut_short and rounds[-1] == trees.n_rounds
    return Run(recording, [[fold]])
