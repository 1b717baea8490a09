"""The options that mean the same wherever they appear, described once."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {
    "schedule": "The rounds to record: Geometric(), Every(n), OnImprovement() or a list.",
    "stop": "When to end the run: 'auto', a Patience, or None for never.",
    "weighting": "A name such as 'auto' or 'stack', Softmax(...), EMA(...), or a function of the\n"
    "    recording that gives a non-negative number for each checkpoint.",
    "start": "Ignore the checkpoints before this round.",
    "max_rounds": "Spend at most this many rounds of trees, over all members.",
    "blend": "What is averaged: 'margin', 'response' or 'vote'. Only margins give a native model.",
    "loss": "What the weights minimise: a name such as 'log_loss' or 'quantile@0.9', or a\n"
    "    function of (y, margins). By default the objective's.",
    "metric": "What the result may not lose on: a name such as 'auc', or a function of\n"
    "    (y, predictions). By default the one given to the framework, or else the loss.",
    "maximize": "Whether a metric function is better high.",
    "sample_weight": "One weight for each row.",
    "offset": "Each row's init_score, base_margin or baseline, if training had one; 0 is allowed.",
    "group": "For ranking: one query id for each row, or the queries' sizes.",
    "X_test": "Features to predict for `test_predictions` and `report`. They influence nothing.",
    "test_offset": "The offset of `X_test`.",
    "valid_name": "Which validation set gives the weights, where there are several.",
    "in_place": "Make the booster or wrapper that the framework returns the blend itself.",
    "online": "Keep a few running averages instead of every checkpoint.",
    "memory_limit": "Bytes of recorded margins. Reaching it thins the checkpoints.",
    "verbose": "Log each checkpoint, or every n-th, to the `esagg_callbacks` logger.",
    "y": "The labels.",
    "train": "The rows that the model was trained on: (X, y), (X, y, sample_weight), a Rows, or\n"
    "    a Dataset, DMatrix or Pool.",
    "valid": "Held-out rows, in any form that `train` takes.",
    "X": "Rows, as an array, a list, a sparse matrix or a frame.",
    "max_bytes": "Refuse a file that unpacks to more.",
}


def documented(item: F) -> F:
    """Add to the Parameters of a docstring the shared options that it leaves out."""
    text = inspect.cleandoc(item.__doc__ or "")
    heading = "\n\nParameters\n----------"
    end = min(
        text.find(f"\n\n{name}\n---") % (len(text) + 1)
        for name in ("Attributes", "Returns", "Examples")
    )
    own = {name for line in text[:end].splitlines() for name in line.split(" :")[0].split(", ")}
    names = [name for name in inspect.signature(item).parameters if name not in own]
    added = "".join(f"\n{name}\n    {_OPTIONS[name]}" for name in names if name in _OPTIONS)
    item.__doc__ = text[:end] + heading * (heading not in text) + added + text[end:]
    return item
