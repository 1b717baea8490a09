"""What a plug-in's `trainer` module offers: the one way in which we train with its framework."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from .columns import Kind
from .recipe import Recipe
from .rows import Rows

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


class Trainer(Protocol):
    """One that trains a single output in a run also has `by_output` and `side_by_side`."""

    def train(self, recipe: Recipe, rows: Rows, rounds: int, setup: Setup) -> Any:
        """A native model with as many more rounds, on rows that have been read."""

    def planned(self, member: Recipe, seed: int) -> Recipe:
        """With parameters for its objective and constraints, or else an UnsupportedError."""

    def student(self, teacher: Recipe, rate: float, seed: int) -> dict[str, Any]:
        """Parameters that fit margins by squares, within the teacher's constraints."""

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
