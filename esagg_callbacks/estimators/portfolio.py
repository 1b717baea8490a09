"""Which runs an estimator trains. docs/estimators.md says how the presets were chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..core.stopping import AUTO, Patience
from ..frameworks import framework_of, load_framework
from ..runs import Run
from .members import Spec


class Portfolio(NamedTuple):
    """Each stage names more members, given the runs of the stages before it."""

    stages: Sequence[Callable[[list[Run]], list[Spec]]]
    patience: Patience = Patience(20, growth=0.5)
    ratio: float = 1.3


def portfolio_for(estimator: Any, preset: str, classes: int) -> Portfolio:
    if preset not in _PRESETS:
        raise ValueError(f"preset must be one of {list(_PRESETS)}, got {preset!r}.")
    if estimator is None:
        frameworks, portfolio = _PRESETS[preset]
        for framework in frameworks:
            load_framework(framework)
        return portfolio
    estimators = list(estimator) if isinstance(estimator, list | tuple) else [estimator]
    if not estimators:
        raise ValueError("estimator must be an estimator or a list of them, got an empty list.")
    specs = [Spec(framework_of(each), each) for each in estimators]
    for each in estimators:
        kind = "Classifier" if classes else "Regressor"
        if not any(base.__name__.endswith(kind) for base in type(each).__mro__):
            raise TypeError(f"estimator must be a {kind.lower()}, got {type(each).__name__}.")
    return Portfolio([lambda _: specs], AUTO)


_PRESETS = {
    "fast": (
        ["lightgbm"],
        Portfolio(
            [
                lambda _: [
                    Spec("lightgbm", dict(max_bin=63, min_data_in_leaf=3)),
                    Spec("lightgbm", dict(max_bin=63, extra_trees=True, min_data_in_leaf=2)),
                ]
            ]
        ),
    )
}
