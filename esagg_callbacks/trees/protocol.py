"""What the rest of the package needs from a trained model, whatever its framework."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ..core.checks import Array, checked_offset, flat_column
from ..core.loss.links import link_between
from ..core.loss.losses import Loss
from ..core.loss.metrics import Metric
from ..core.loss.scoring import CLASSIFICATION, Objective
from ..core.loss.targets import Targets, make_targets
from ..exceptions import UnsupportedError
from .leaves import Leaves
from .schema import Schema

T = TypeVar("T", bound="Trees")


class Prefix(NamedTuple):
    """The model of one checkpoint: `gain * sum(scales[j] * round j)` over the first `rounds`."""

    rounds: int
    gain: float = 1.0
    scales: Array | None = None  # DART: one for each round, or a row of one for each tree

    def factors(self) -> Array:
        return self.gain * (np.ones(self.rounds) if self.scales is None else self.scales)


class Carried(NamedTuple):
    """What a Dataset, DMatrix or Pool holds besides features."""

    y: Any = None
    sample_weight: Any = None
    group: Any = None
    offset: Any = None


@dataclass(frozen=True)
class Facts:
    """What is known about a model and is not, or not reliably, in its own file."""

    objective: Objective
    outputs: int
    schema: Schema
    needs_offset: bool = False
    extras: Mapping[str, str | None] = field(default_factory=dict)  # the plug-in's own

    @property
    def labels(self) -> Array | None:
        return self.schema.labels

    @property
    def classes(self) -> Array | None:
        if self.objective.task not in CLASSIFICATION:
            return None
        return np.arange(max(self.outputs, 2)) if self.labels is None else self.labels


class Trees(ABC):
    """A trained model that nothing changes any more. Margins have shape (rows[, outputs])."""

    framework: ClassVar[str]
    file_suffix: ClassVar[str]
    facts: Facts
    n_rounds: int
    threads: int | None = None
    extrapolates = False  # linear leaves, which are not bounded by the training labels
    could_be_custom = False  # a custom objective would have left the same record
    cut_short = False  # early stopping has removed the rounds after the best
    rescales_rounds = False  # DART: a prefix of the final model is not an earlier model
    one_quantile_a_run = False  # several are then put together by `side_by_side`
    blended: Mapping[int, float] = {}  # the checkpoints' weights that `in_place` has applied

    @classmethod
    @abstractmethod
    def from_fitted(cls: type[T], fitted: Any) -> T:
        """From the framework's booster or its scikit-learn wrapper."""

    @classmethod
    @abstractmethod
    def from_bytes(cls: type[T], content: bytes, facts: Facts, trusted: bool = False) -> T:
        """`trusted` content may be in any of the framework's formats, and is not checked."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The framework's own file."""

    @abstractmethod
    def export(self) -> Any:
        """A new native model, which the caller owns."""

    @abstractmethod
    def cumulative(self, data: Converted, rounds: Sequence[int]) -> Iterator[Array]:
        """The sum of the first rounds, offset included, walking each tree once."""

    @abstractmethod
    def scaled(self: T, factors: Array) -> T:
        """An ordinary model of the first `len(factors)` rounds, each multiplied by its factor."""

    # What follows has a default, which a plug-in replaces where its framework offers more.

    def n_trees(self, rounds: int) -> int:
        """Trees in the model that `scaled` makes of the first `rounds`."""
        return rounds * self.facts.outputs

    def own_schema(self) -> Schema:
        """What the native model itself records."""
        return self.facts.schema

    def trained_metric(self) -> Metric | None:
        """The metric that the user gave the framework, unless it is the objective's own."""
        return None

    def reference_metric(self, X: Any) -> Metric | None:
        """That metric, or else the objective's own, as the framework itself computes it."""
        return None

    def own_output(self, data: Converted) -> tuple[Array, Array] | None:
        """Some margins, and what the framework makes of them where it applies a link."""
        return None

    def carried(self, X: Any) -> Carried:
        return Carried()

    def native_input(self, X: Any) -> Any:
        """The rows in a form that the model from `export` reads as this one reads `X`."""
        return self.facts.schema.matrix(X)

    def prepare(self, X: Any, offset: Any) -> Converted:
        """Convert rows once, for `cumulative`."""
        matrix = self.facts.schema.matrix(X)
        offsets = self.offset_for(matrix.shape[0], offset)
        return Converted(matrix, 0.0 if offsets is None else offsets)

    def predict(self, X: Any, offset: Any, raw: bool) -> Array:
        """The whole of a scaled model, by the fastest route. Safe in several threads."""
        margins = next(self.cumulative(self.prepare(X, offset), [self.n_rounds]))
        return margins if raw else self.facts.objective.link(margins)

    def join(self: T, others: Sequence[T], shares: Array) -> T:
        """One model for the weighted mean of scaled models, this one first, or a ValueError."""
        raise UnsupportedError(f"{self.framework} cannot add up models")

    def student(self: T, X: Any, margins: Array, rounds: int, rate: float, seed: int) -> T:
        """A new model with this one's link and constraints, fitted to `margins`."""
        raise UnsupportedError(f"{self.framework} cannot train a student.")

    def lifted(self: T, constant: float, needs_offset: bool) -> T:
        """With a constant in its margins, which its offsets or its labels held in training."""
        if constant:
            raise NotImplementedError
        return self.having(needs_offset=needs_offset)

    def side_by_side(self: T, others: Sequence[T]) -> T:
        """One model with an output for each. One that has fewer rounds stays at its last."""
        raise NotImplementedError

    def importances(self, by_round: Array) -> Array:
        """Of each feature in a scaled model, in any unit. `by_round` is what each round counts."""
        raise UnsupportedError(f"{self.framework} has no feature importances.")

    def shap_values(self, data: Converted) -> Array:
        """For each row and output, one value for each feature and then the expected margin."""
        raise UnsupportedError(f"{self.framework} has no SHAP values.")

    def leaves(self, rounds: int) -> Leaves[Trees]:
        """Of the first `rounds`."""
        raise UnsupportedError(f"{self.framework} does not show its leaves.")

    def is_monotone(self) -> bool:
        """Whether it was trained under a monotone constraint."""
        return False

    def require_free_leaves(self) -> None:
        if self.extrapolates:
            raise UnsupportedError(
                "The leaves of linear trees (linear_tree) cannot be re-estimated. Use aggregate."
            )
        if self.is_monotone():
            raise UnsupportedError(
                "New leaves could break this model's monotone_constraints. Use aggregate, which "
                "keeps them."
            )

    def require_parameters(self, sets: Sequence[Any]) -> None:
        """Refuse, before any work, what `retrained` could not do with these sets of rows."""
        raise UnsupportedError(f"{self.framework} cannot train again. Pass new_trees=False.")

    def retrained(
        self: T,
        sets: Sequence[tuple[Any, Converted]],
        targets: Targets,
        offset: Array | None,
        rounds: int,
    ) -> T:
        """The same parameters, trained on the rows of all sets, each as given and as prepared."""
        raise NotImplementedError

    def averaged_with(self: T, retrained: T) -> T:
        """One model for the mean of two scaled ones, or a ValueError."""
        return self.join([retrained], np.full(2, 0.5))

    def prefix(self, rounds: int) -> Prefix:
        """The model as it stood after `rounds`."""
        if rounds > self.n_rounds:
            raise ValueError(
                f"Round {rounds} is past the end of the model, which holds {self.n_rounds}. "
                "Early stopping may have cut off the later trees."
            )
        if self.rescales_rounds and rounds < self.n_rounds:
            raise UnsupportedError(
                "DART rescales earlier trees as it trains, so the finished model no longer holds "
                "its checkpoints. Train with the callback, which records them."
            )
        return Prefix(rounds)

    @classmethod
    def logs_loss(cls, loss: Loss | None) -> bool:
        """Whether the framework's default metric is this loss. It mostly lacks class weights."""
        return loss is not None and not loss.is_weighted

    def blank_rows(self) -> Any:
        """Rows for asking a model about itself."""
        rows = np.zeros((2, self.facts.schema.count))
        rows[1] = np.nan
        return self.having(schema=Schema(self.facts.schema.count), needs_offset=False).prepare(
            rows, None
        )

    def starts_like(self, other: Trees) -> bool:
        """Whether the rounds that both models hold are the same."""
        ours, theirs = ((t.framework, t.facts.schema.count, t.facts.outputs) for t in (self, other))
        if ours != theirs:
            return False
        rounds = [min(self.n_rounds, other.n_rounds)]
        a, b = (next(trees.cumulative(trees.blank_rows(), rounds)) for trees in (self, other))
        return bool(np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True))

    def trained_objective(self, class_counts: Callable[[], Array]) -> Objective:
        """The objective, with class weights that only the counts of the classes can tell."""
        return self.facts.objective

    def __copy__(self: T) -> T:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def having(self: T, **facts: Any) -> T:
        changed = copy.copy(self)
        changed.facts = replace(self.facts, **facts)
        return changed

    def with_schema(self: T, schema: Schema) -> T:
        """For a model that was trained on the framework's `native_input` of that schema."""
        return self.having(schema=replace(schema, labels=self.facts.labels))

    def with_labels(self: T, labels: Array | None) -> T:
        return self.having(schema=replace(self.facts.schema, labels=labels))

    def in_class_order(self: T, order: Array) -> T:
        """The model whose class k is this one's class `order[k]`."""
        raise NotImplementedError(f"{self.framework} always sorts its classes.")

    def with_threads(self: T, threads: int | None) -> T:
        changed = copy.copy(self)
        changed.threads = threads
        return changed

    def adapted_to(self: T, X: Any) -> T:
        """This model, with whatever its validation data says about how to read features."""
        return self

    def staged(
        self,
        data: Any,
        prefixes: Sequence[Prefix],
        cumulative: Callable[[Converted, Sequence[int]], Iterator[Array]] | None = None,
    ) -> Iterator[Array]:
        """The margins of each checkpoint. `cumulative` may stand in for our own method."""
        if prefixes[0].scales is not None:
            for prefix in prefixes:
                scaled = self.scaled(prefix.factors()).with_threads(self.threads)
                yield from scaled.cumulative(data, [prefix.rounds])
            return
        totals = (cumulative or self.cumulative)(data, [prefix.rounds for prefix in prefixes])
        for prefix, total in zip(prefixes, totals, strict=True):
            if prefix.gain != 1:  # an offset is no part of what a gain multiplies
                total = prefix.gain * total + (1 - prefix.gain) * data.offset
            yield total

    def offset_for(self, rows: int, offset: Any, carried: Any = None) -> Array | None:
        """The offset in the shape of the margins, from the argument or else from the data."""
        if offset is not None and carried is not None:
            raise ValueError("The data already carries an offset, so leave out offset=.")
        offset = carried if offset is None else offset
        if offset is None:
            if self.facts.needs_offset:
                raise ValueError(
                    "This model was trained with an offset (init_score, base_margin or baseline). "
                    "Pass offset=, or test_offset= for X_test; 0 is allowed."
                )
            return None
        if self.facts.objective.link.name == "sorted" and (values := flat_column(offset)).ndim == 1:
            offset = values[:, None].repeat(self.facts.outputs, axis=1)  # all quantiles share it
        return checked_offset(offset, rows, self.facts.outputs)

    def targets(self, X: Any, y: Any, sample_weight: Any, group: Any) -> Targets:
        """The arguments, completed by what `X` carries."""
        carried = self.carried(X)
        if y is None and carried.y is None:
            raise ValueError("The validation rows have no labels: pass y_valid.")
        return make_targets(
            carried.y if y is None else y,
            carried.sample_weight if sample_weight is None else sample_weight,
            carried.group if group is None else group,
            classes=self.facts.labels,
            censored=self.facts.objective.task == "survival",
            gaps=self.facts.objective.allows_gaps,
        )


class Converted(NamedTuple):
    """Rows as a framework takes them."""

    features: Any
    offset: Array | float = 0.0
    carried: Array | float = 0.0  # an offset that the framework adds to every prediction
    cells: int = 0  # the values that each call reads, if the framework reads them all


def checked_link(objective: Objective, sample: tuple[Array, Array] | None) -> Objective:
    """The framework's own output decides, so that a release newer than ours cannot mislead us."""
    if (
        link := objective.link if sample is None else link_between(*sample, objective.link)
    ) is None:
        raise UnsupportedError(
            f"The objective {objective.name!r} is not supported: the framework turns its margins "
            "into predictions in a way that we do not know."
        )
    return replace(objective, link=link)


def require_equal(what: str, values: Sequence[Any]) -> None:
    if any(value != values[0] for value in values):
        raise ValueError(f"their {what} differ")
