"""Finding out from a framework's own calls what it shows no callback."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.loss import Metric, Targets
from ..core.loss.metrics import pooled

DISTRIBUTED = (
    "A callback in distributed training sees only its worker's share of the validation rows. "
    "Train without it, then call esagg_callbacks.dask.aggregate(fitted, X_valid, y_valid), "
    "or esagg_callbacks.aggregate on the fitted booster."
)
_WITHOUT_CALLBACK = "Train without it, and call esagg_callbacks.aggregate on the fitted model."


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


def is_called_from(module: str, functions: str) -> bool:
    return caller_locals(module, functions, "") is not None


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


def function_metric(
    name: str,
    maximize: bool,
    evaluators: Sequence[Callable[[Array], float]],
    folds: Sequence[Targets],
) -> Metric:
    """A metric function that the user gave the framework, and that takes its own data object."""

    def of_fold(evaluate: Callable[[Array], float]) -> Metric:
        return Metric(name, lambda margins, *_: evaluate(margins), maximize, any_rows=False)

    return pooled(list(map(of_fold, evaluators)), folds)
