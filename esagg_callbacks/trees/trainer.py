"""What a plug-in's `trainer` module offers: the one way in which we train with its framework."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core.checks import Array
from .columns import Kind
from .recipe import Recipe
from .rows import Rows
from .tables import is_sparse

PREDICTING = ("predict", "predict_proba", "decision_function")
# For an estimator that does not say. The frameworks' own defaults assume no early stopping.
MAX_ROUNDS = 2000


class NothingToLearnError(ValueError):
    """A framework refuses rows on which the others would predict a constant."""


class Setup(NamedTuple):
    """What belongs to one run, and not to the model that it makes."""

    threads: int | None = None
    start: Any = None  # a native model to go on from
    valid: Rows | None = None
    # Makes our callback for `valid`, from what the plug-in's own callback needs first.
    make_callback: Any = None
    is_scored: bool = False  # the callback follows the framework's metric in each round
    binned: dict[Any, Any] | None = None  # where runs on the same rows may share their bins


class Plan(NamedTuple):
    """Of a student's trees."""

    leaves: int  # of each, at most
    damping: float
    unused: Sequence[int]  # the columns on which the teacher never splits
    goal: Array  # the margins to be reached, as (outputs, rows)
    seed: int


class Grown(NamedTuple):
    """Some new rounds. Leaves have the framework's own numbers."""

    numbers: Array  # of each row's leaves, as (rounds, outputs or 1, rows)
    values: Array  # that the framework gave them, as (rounds, outputs, nodes)
    handle: Any


class Habits(NamedTuple):
    """What suits a framework's trees. The defaults are for those that grow leaf by leaf."""

    pace: float = 1  # a factor on a student's rate
    thirst: float = 1  # a factor on the number of made rows
    most_batches: int = sys.maxsize  # the calls of `grow` over which its rounds are spread


class Grower(Protocol):
    """Grows trees on one set of rows, from whatever gradients it is given."""

    nodes: int  # above any leaf's number
    habits: Habits

    def __init__(self, teacher: Any, X: Any, plan: Plan) -> None:
        """Within the constraints of the teacher's trees, on their `training_input`."""

    def grow(self, gradient: Array, curvature: Array, rounds: int, rate: float) -> Grown:
        """Both are (outputs, rows). `rate` is for the steps between several rounds."""

    def trees(self, kept: Sequence[Grown]) -> Any:
        """Those rounds, in a model with the teacher's link, columns and classes."""


class Trainer(Protocol):
    """One that trains a single output in a run also has `by_output` and `side_by_side`."""

    def train(self, recipe: Recipe, rows: Rows, rounds: int, setup: Setup) -> Any:
        """A native model with as many more rounds, on rows that have been read."""

    def planned(self, member: Recipe, seed: int) -> Recipe:
        """With parameters for its objective and constraints, or else an UnsupportedError."""

    grower: type[Grower]

    def declared_kinds(self, estimator: Any, names: list[Any] | None) -> dict[int, Kind]:
        """Of the columns that an unfitted wrapper wants in a form of their own."""


def at_round(values: Sequence[Any], round: int) -> Any:
    """A schedule stays at its last value."""
    return values[min(round, len(values) - 1)]


def refuse_overrides(estimator: Any, framework: str, methods: Iterable[str]) -> None:
    for name in methods:
        owner = next((kind for kind in type(estimator).__mro__ if name in vars(kind)), None)
        if owner is not None and owner.__module__.partition(".")[0] != framework:
            raise TypeError(
                f"{owner.__name__} overrides {name}, which a blend of its trees cannot follow. "
                "Pass the framework's own estimator, and wrap ours instead: in a Pipeline, a "
                "TransformedTargetRegressor or a subclass."
            )


def blanked(X: Any, columns: Sequence[int]) -> Any:
    """A matrix with zeros in those columns, on which no tree can then split."""
    if not len(columns):
        return X
    X = X.copy()
    if is_sparse(X):
        X.data[np.isin(X.indices, columns)] = 0
        X.eliminate_zeros()
    else:
        X[:, columns] = 0
    return X
