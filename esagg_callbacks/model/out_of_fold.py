"""Predictions for cross-validation's rows, from trees and weights that have not seen them."""

import numpy as np

from ..core.checks import Array
from ..core.loss import Objective
from ..exceptions import MissingRowsError
from ..reporting.comparison import Weighted
from .member import on_blend_scale


def out_of_fold(weighted: Weighted, objective: Objective) -> Array:
    """On the scale of the blend. A row that several folds have validated gets their mean."""
    recording, options = weighted.recording, weighted.options
    assert recording.fold_rows is not None
    folds, count = recording.fold_rows
    if folds is None:
        raise MissingRowsError(
            "The rows of cv's folds cannot be told: a splitter gave other folds when asked again, "
            "or fpreproc has replaced the rows. Pass folds= as a list, and no fpreproc."
        )
    places = np.concatenate(folds)
    held_out = np.split(np.arange(len(places)), np.cumsum(list(map(len, folds)))[:-1])
    if any(np.isin(places, fold).all() for fold in folds):  # no other fold has other rows
        held_out = [rows for *_, rows in recording.folds()]
    totals = np.zeros((count, *recording.margins[0].shape[1:]))
    for rows in held_out:
        weights = options.weights(recording.take(np.flatnonzero(~np.isin(places, places[rows]))))
        for k in np.flatnonzero(weights):
            margins = recording.margins[k][rows].astype(float)
            values = on_blend_scale(margins, objective.link, options.blend, objective.task)
            np.add.at(totals, places[rows], weights[k] * values)
    with np.errstate(invalid="ignore"):
        return (totals.T / np.bincount(places, minlength=count)).T
