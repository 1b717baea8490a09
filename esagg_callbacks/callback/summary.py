"""What a pickled callback keeps of its run: the trees and the default weights, and no rows."""

from typing import Any

import numpy as np

from ..core.loss import Scoring
from ..core.options import Options
from ..core.weights.rules import Weighting
from ..exceptions import MissingRowsError
from ..model.booster import AggregatedBooster, assemble, from_run
from ..model.file import from_bytes, to_bytes
from ..model.run import Fold, Run
from ..recording.file import scoring_parts, scoring_state
from ..recording.public import Recording
from ..trees import Reading, Rows
from .belonging import require_own_model


def summarise(run: Run, weighting: Weighting, history: list[dict[str, float]]) -> dict[str, Any]:
    recording, model = run.recording, from_run(run, Options(weighting))
    return {
        "model": to_bytes(model.contents(), whole=True),
        "losses": recording.losses.tolist(),
        "history": history,
    } | scoring_state(recording.scoring)


def from_summary(
    summary: dict[str, Any], options: Options, is_default: bool, fitted: Any, X: Any, y: Any
) -> AggregatedBooster:
    if "failure" in summary:
        raise MissingRowsError(summary["failure"])
    model = assemble(from_bytes(summary["model"]))
    member, *other_folds = model.members
    trees = member.trees
    if fitted is not None:
        require_own_model(fitted, trees, member.prefixes)
    if is_default and y is None:
        return model
    if X is None or (y is None and trees.carried(X).y is None) or other_folds:
        raise MissingRowsError(
            "A pickled callback keeps its default aggregate, but no validation rows. For other "
            "options, pass them again as X_valid= and y_valid=. After cv, call recording.save "
            "before pickling."
        )
    loss, metric = scoring_parts(summary)
    rows = Reading(trees, Rows(X, y))
    targets, margins = rows.targets, list(trees.staged(rows.data, member.prefixes))
    link = trees.recipe.objective.link
    scoring = Scoring.checked(loss, link, options.metric or metric, margins[0], targets)
    recording = Recording.of(margins, model.rounds, targets, scoring)
    if not np.isclose(recording.losses, summary["losses"], rtol=1e-3).any():
        raise ValueError(
            "X_valid and y_valid do not hold the validation rows of the recorded run. Give "
            "weights, offsets and groups in a Dataset, DMatrix or Pool."
        )
    run = Run.of(recording, [Fold(trees, member.prefixes)])
    return from_run(run.rescored(options.loss, None), options)
