"""Recording a model after training, by predicting the validation rows with its prefixes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checkpoints.recorder import capacity_within, plan_rounds
from ..core.checkpoints.stopping import Patience
from ..core.checks import Array
from ..core.loss import Link, Loss, Metric, Objective, Scoring
from ..core.loss.parity import scoring_like
from ..core.options import MEMORY_LIMIT, Options
from ..exceptions import FeatureError, warn
from ..leaves.sums import LeafSums
from ..model.run import Fold, Run
from ..recording.public import Recording
from ..trees import Reading, Recipe, Rows, Trees
from ..trees.protocol import checked_link
from ..trees.registry import framework_of
from .learned import require_held_out

T = TypeVar("T")


@dataclass(eq=False)
class Partition(Reading[Trees]):
    """Validation rows in this process. On a cluster there is one of these for each partition."""

    memory_limit: int = MEMORY_LIMIT
    is_whole: bool = True

    @cached_property
    def _sums(self) -> LeafSums:
        return LeafSums(self.trees, self.data, self.memory_limit)

    def margins(self, rounds: Sequence[int]) -> Iterator[Array]:
        prefixes = [self.trees.prefix(round) for round in rounds]
        return self.trees.staged(self.data, prefixes, self._sums.cumulative)

    # What follows is all that `replay` asks of the rows, wherever they are.

    @property
    def most_rows(self) -> int:
        return len(self.targets)

    def first(self, function: Callable[..., T], *args: Any) -> T:
        return function(self, *args)

    def total(self, function: Callable[..., Array], *args: Any) -> Array:
        return function(self, *args)

    def admit(self, loss: Loss, metric: Metric | None, rowwise: bool = True) -> None:
        """Refuse what cannot be computed on these rows."""

    def recording(self, rounds: list[int], scoring: Scoring) -> Checkpoints:
        return Recording.of(list(self.margins(rounds)), rounds, self.targets, scoring)

    # And these are what it has them compute.

    def trained_recipe(self, loss: Loss | None) -> Recipe:
        """With the link that the framework applies, or else that a custom objective implies."""
        trees, y = self.trees.adapted_to(self.given.X), self.targets.y
        if len(first := next(self.margins([1]))) != len(y):
            raise ValueError(f"There are {len(first)} rows of predictions but {len(y)} labels.")
        if (objective := (recipe := trees.recipe).objective).name == "custom" and objective.loss:
            return recipe  # we have given it its link
        objective = checked_link(objective, trees.own_output(self.data))
        may_be_custom = "function" in recipe.unknown and objective.loss == Loss("squared_error")
        if loss is not None and loss.link not in (None, "identity") and may_be_custom:
            # Margins that were trained through the loss's link fit the labels only by way of it.
            z, link = next(self.margins([trees.n_rounds])).astype(float), Link(str(loss.link))
            with np.errstate(over="ignore"):
                custom = z.shape != y.shape or np.mean((link(z) - y) ** 2) < np.mean((z - y) ** 2)
            if custom and y.ndim > 1 and loss.traits.on_classes:
                return replace(recipe, objective=Objective("custom", "multilabel", link), loss=None)
            if custom:
                return replace(recipe, objective=Objective("custom", objective.task), loss=None)
        return replace(recipe, objective=objective)

    def guarded(self) -> Array:
        """As a sum, so that a cluster asks it of every partition."""
        require_held_out(self)
        return np.zeros(1)

    def class_counts(self, classes: int) -> Array:
        return self.targets.class_counts(classes)

    def scoring(
        self, objective: Objective, metric: Metric | None, reference: Metric | None
    ) -> tuple[Scoring, int]:
        """The scoring, and the bytes that one row of a checkpoint takes."""
        first = next(self.margins([1]))
        scoring = scoring_like(reference, objective, metric, first, self.targets, self.is_whole)
        return scoring, first[0].nbytes

    def metric_totals(self, scoring: Scoring) -> Array:
        every_round = self.margins(range(1, self.trees.n_rounds + 1))
        return np.array([scoring.metric_total(each, self.targets) for each in every_round])


@contextmanager
def about_test_rows() -> Iterator[None]:
    """Say which rows an error is about. The frameworks raise error types of their own."""
    try:
        yield
    except Exception as error:
        raise FeatureError(f"X_test cannot be used: {error}") from error


def own_copy(X: Any) -> Any:
    """Which stays as it is when the user's array changes. A framework's container has its own."""
    return X if framework_of(X) else copy.deepcopy(X)


def prepare_test(trees: Trees, X_test: Any, offset: Any) -> Any:
    """The test rows, converted and tried once."""
    if X_test is None:
        if offset is not None:
            raise ValueError("test_offset= was given without X_test=.")
        return None
    with about_test_rows():
        table = trees.table(X_test) if framework_of(X_test) else None
        data = trees.prepare(own_copy(X_test), offset)
        if table is not None:  # a Dataset only refers to its features
            data = data._replace(features=data.features.copy())
        if not len(next(trees.cumulative(data, [1]))):
            raise ValueError("it has no rows.")
    return data


def local_rows(trees: Trees, rows: Rows, memory_limit: int = MEMORY_LIMIT) -> Partition:
    trees = trees.adapted_to(rows.X)
    if rows.offset is not None or np.any(trees.carried(rows.X).offset):
        trees = trees.having(needs_offset=True)
    return Partition(trees, rows, memory_limit)


def replay(
    rows: Partition,
    options: Options,
    test: tuple[Any, Any] = (None, None),
    logged_scores: list[float] | None = None,
    scored_as: Any = None,
    patience: Patience | None = None,
    is_guarded: bool = False,
) -> Run:
    """`test` is X_test and its offset. `logged_scores` saves a search for the best round.

    `scored_as` holds the same rows in the framework's own container. `patience` says which
    round counts as the best. `is_guarded` says that the rows are known to be held out.
    """
    trees, total = rows.trees, rows.trees.n_rounds
    trees.prefix(1)  # refuses a model that has no earlier states
    if trees.blended:
        warn(
            "This model is a blend already (in_place=True), and its taper is tapered again. For "
            "other options on the run's own checkpoints, call the callback's aggregate."
        )
    recipe = rows.first(Partition.trained_recipe, options.loss)
    trees, objective = trees.having(recipe), recipe.objective
    if objective.loss is not None and objective.name != "custom":
        counts = partial(rows.total, Partition.class_counts, max(recipe.outputs, 2))
        objective = replace(objective, loss=trees.class_weighted(objective.loss, counts))
    objective = objective.with_loss(options.loss, recipe.outputs)
    trees, reference = trees.having(objective=objective), None
    metric, is_logged = options.followed(trees.trained_metric, trees.logs_loss(objective.loss))
    assert objective.loss is not None
    rows.admit(objective.loss, metric)
    if is_logged and objective.name != "custom":
        reference = trees.reference_metric(rows.given.X if scored_as is None else scored_as)
    scoring, row_bytes = rows.first(Partition.scoring, objective, metric, reference)
    if not is_guarded:
        rows.total(Partition.guarded)
    test_data = prepare_test(trees, *test)

    def scores(scoring: Scoring) -> Array:
        rows.admit(scoring.loss, scoring.metric, scoring.rowwise)
        means = np.divide(*rows.total(Partition.metric_totals, scoring.for_choosing()).T)
        return scoring.sign * scoring.finish_metric(means)

    values = np.full(total, np.nan)
    rows.admit(scoring.loss, scoring.metric, scoring.rowwise)
    if options.schedule.adds_best_and_last:
        usable = logged_scores is not None and not scoring.replaced(metric)
        values = np.array(logged_scores) if usable else scores(scoring)
        best = int(np.nan_to_num(values, nan=np.inf).argmin()) + 1
        targets = rows.targets if rows.is_whole else None
        if other := scoring.instead_of_collapse(best, total, targets):
            scoring, values = other, scores(other)
    capacity = capacity_within(options.memory_limit, row_bytes * rows.most_rows)
    rounds = plan_rounds(options.schedule, values.tolist(), capacity, patience)
    cut_short = trees.cut_short and rounds[-1] == total
    recording = rows.recording(rounds, scoring).having(cut_short=cut_short)
    return Run.of(recording, [Fold.tested_on(test_data, trees, list(map(trees.prefix, rounds)))])
