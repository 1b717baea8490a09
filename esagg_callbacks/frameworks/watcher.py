"""What a callback needs from a run in progress, whatever its framework."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import Array
from ..core.links import Link
from ..core.metrics import Metric
from ..core.recorder import Checkpoint
from ..core.scoring import Objective
from ..core.stopping import Progress
from ..core.targets import Targets
from .trees import Prefix, Trees

DISTRIBUTED = (
    "A callback in distributed training sees only its worker's share of the validation rows. "
    "Train without it, then call esagg_callbacks.dask.aggregate(fitted, X_valid, y_valid), "
    "or esagg_callbacks.aggregate on the fitted booster."
)
_WITHOUT_CALLBACK = "Train without it, and call esagg_callbacks.aggregate on the fitted model."


class Wishes(NamedTuple):
    """The options of a callback that bear on what is watched."""

    valid: Any
    valid_name: str | None
    loss: Any
    metric: Metric | None
    maximize: bool | None
    stops: bool
    callback: Any


class FoldState(NamedTuple):
    rounds: int
    scales: Array | None = None  # DART: the scale of each round at this moment


class Watcher(ABC):
    """Reads one training run. `cv` has several folds; any other run has one."""

    model: Any  # what the framework hands its callbacks, which tells one run from another
    valid_name: str
    objective: Objective
    targets: Targets  # of all folds, one after another
    metric: Metric | None
    follows_log: bool  # whether `logged_score` speaks for `metric`
    # The framework's own evaluation of what it logs, where our metric is meant to be that.
    reference: Metric | None = None
    outputs: int
    shares: list[float]  # of each fold in the model
    labels: Array | None = None

    @abstractmethod
    def current_round(self) -> int: ...

    @abstractmethod
    def logged_score(self) -> float:
        """The framework's own value of the metric in this round; lower is better."""

    def is_readable(self) -> bool:
        """Whether the framework still holds the validation scores."""
        return True

    @abstractmethod
    def capture(self) -> Array:
        """A copy of the validation scores, on the scale on which the framework holds them."""

    def with_margins(self, checkpoint: Checkpoint) -> Checkpoint:
        """From a checkpoint that holds what `capture` gave."""
        return checkpoint

    @abstractmethod
    def states(self) -> list[FoldState]: ...

    @abstractmethod
    def trees(self) -> list[Trees]:
        """Each fold's model with every round that is still to be had."""

    @abstractmethod
    def stop(self, progress: Progress) -> None:
        """Leave the booster as the framework's own early stopping would."""

    @abstractmethod
    def fold_targets(self) -> list[Targets]: ...

    def validation_rows(self, X_valid: Any) -> list[tuple[Any, Any]] | None:
        """Each fold's validation features and offset, for a replay, if they are to be had."""
        return None

    def prefixes(self, trees: Trees, fold: int, states: Sequence[FoldState]) -> list[Prefix]:
        if states[0].scales is None:
            return [trees.prefix(state.rounds) for state in states]
        final = self.states()[fold].scales
        assert final is not None
        return [Prefix(s.rounds, 1.0, np.asarray(s.scales) / final[: s.rounds]) for s in states]


def caller_locals(module: str, functions: str, names: str) -> dict[str, Any] | None:
    """Variables of the framework's function from which we are being called; None if we are not.

    No framework shows a callback everything that it needs, such as XGBoost's `evals`. Both lists
    are separated by spaces.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in functions.split() and frame.f_globals.get("__name__") == module:
            found = dict(frame.f_locals)
            if lacking := [name for name in names.split() if name not in found]:
                raise RuntimeError(
                    f"{module}.{frame.f_code.co_name} lacks the variables {lacking}, which the "
                    f"callback must read, so this release is not supported. {_WITHOUT_CALLBACK}"
                )
            return found
        frame = frame.f_back
    return None


def training_locals(module: str, functions: str, names: str) -> dict[str, Any]:
    if (found := caller_locals(module, functions, names)) is None:
        raise RuntimeError(
            f"The callback works only inside {module}'s {' or '.join(functions.split())}, whose "
            f"arguments it must read. {_WITHOUT_CALLBACK}"
        )
    return found


def is_rebuilt_copy(labels: Any, training_labels: Any, scores: Iterable[Array]) -> bool:
    """Whether a set is the training set over again. `scores` gives both sets' scores, or nothing.

    Labels can agree by chance where they are few or sorted, and scores where they are constant.
    """
    if len(labels) < 20 or not np.array_equal(labels, training_labels):
        return False
    if not (pair := list(scores)):
        return bool((np.diff(labels) < 0).any())
    return bool(np.allclose(pair[0], pair[1]) and np.ptp(pair[0], axis=0).any())


def choose_validation(
    names: Sequence[str], is_training: Callable[[int], bool], wanted: str | None, how: str
) -> int:
    """The position of the set that gives the weights. `how` says how a user supplies one."""
    if wanted is not None and wanted not in names:
        raise ValueError(f"valid_name={wanted!r} is not among the validation sets, {list(names)}.")
    if not names:
        raise ValueError(f"There is no validation set to learn the weights from. Pass {how}.")
    places = [i for i, name in enumerate(names) if wanted in (None, name) and not is_training(i)]
    if not places:
        raise ValueError(
            "Only the training set is being evaluated, and weights learned on it would favour "
            f"the most overfitted round. Pass held-out rows as a validation set: {how}."
        )
    if len(places) > 1:
        raise ValueError(
            f"There are several validation sets, {[names[i] for i in places]}. "
            "Say which gives the weights with valid_name=."
        )
    return places[0]


@dataclass(eq=False)
class Transient:
    """Holds what cannot be pickled, such as a DMatrix: copies share it, and pickles lose it."""

    value: Any = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Transient:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Transient, ()


def script_metric(
    name: str, maximize: bool, evaluators: Sequence[Callable[[Array], float]], sizes: Sequence[int]
) -> Metric:
    """A metric function from the user's script, which takes the framework's own data object."""
    function = partial(_mean_over_folds, name, Transient(evaluators), np.cumsum(sizes)[:-1])
    return Metric(name, function, maximize, any_rows=False)


def _mean_over_folds(
    name: str, evaluators: Transient, ends: Array, margins: Array, targets: Targets, link: Link
) -> float:
    if evaluators.value is None:
        raise ValueError(f"The metric {name!r} did not survive pickling. Pass metric=.")
    parts = zip(evaluators.value, np.split(margins, ends), strict=True)
    return float(np.mean([evaluate(part) for evaluate, part in parts]))
