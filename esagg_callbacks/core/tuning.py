"""The constants that were tuned with the accuracy benchmark, on other seeds than it reports."""

from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    """Only a benchmark changes these, by its option `--tune`."""

    # The default weights
    window_reach: float = 1.0  # in log rounds, to either side
    window_shift: float = 0.1
    shrinkage: float = 0.3
    second_share: float = 0.4  # of a run's weight, which its second path has in the window
    trim_share: float = 0.02  # of the gain over the best checkpoint
    slight_share: float = 0.02  # of the weight, below which a path is not worth its trees
    # The second path
    rate: float = 0.2
    prior_rows: float = 60  # that every node is given, with a gradient of zero
    inner_share: float = 0.7  # of a leaf's step, which it takes from the nodes above it
    lengths: tuple[float, ...] = (0.5, 1, 2, 4, 8)  # of its checkpoints, over the best round
    unhurried_rows: float = 10_000
    most_haste: float = 3
    # Refits
    correction_prior_rows: float = 5
    stretch: float = 0.5  # the rounds grow with the rows to this power
    preset_stretch: float = 0.8  # the same, for members whose validated runs were hasty
    onward: float = 1.7  # how much further a member goes that was still gaining at its end
    # Compression
    made_rows: float = 24_000  # the user's own included
    fewest_copies: float = 3  # of the user's rows
    most_copies: float = 20
    mixed_share: float = 0.5  # of a made row's features, which come from its partner
    student_rate: float = 1.3  # over the root of its rounds
    squares_damping: float = 8  # the curvature that is added to each leaf's
    log_loss_damping: float = 0.4
    leaf_shrinkage: float = 0.6
    class_caution: float = 1.2  # on the curvature, since all classes step at once
    backfits: int = 3  # passes before regrowing, and one fewer after it


TUNED = Tuning()
