"""The note that `in_place=True` leaves in a native model: which checkpoints its leaves blend."""

import re
from collections.abc import Mapping

# Only characters that LightGBM leaves alone in a parameter's value.
PATTERN = re.compile(r"esagg(?:/\d+x[\d.e-]+)+")


def write(weights: Mapping[int, float]) -> str:
    return "esagg" + "".join(f"/{rounds}x{weight!r}" for rounds, weight in weights.items())


def read(note: str | None, n_rounds: int) -> dict[int, float]:
    """Empty if there is none, or if the model has since been cut or trained further."""
    if not PATTERN.fullmatch(note or ""):
        return {}
    weights = {int(r): float(w) for r, w in re.findall(r"/(\d+)x([^/]+)", str(note))}
    return weights if max(weights) == n_rounds else {}
