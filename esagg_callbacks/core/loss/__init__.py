"""How margins are judged: links, losses, metrics and the labels they need."""

from .links import IDENTITY, Link
from .losses import Loss, LossLike
from .metrics import Metric, MetricLike
from .scoring import Objective, Scoring
from .targets import Targets
