import gc
import os

import pytest
from hypothesis import settings

# The data is tiny, so threads only get in each other's way.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Where a framework takes every core anyway, its idle threads must not spin.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["MPLBACKEND"] = "Agg"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=8, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["lightgbm", "xgboost", "catboost"])
def framework(request):
    return request.param


@pytest.fixture(params=["lightgbm", "xgboost"])
def live_framework(request):
    """Those that show a callback their margins."""
    return request.param


@pytest.fixture(params=["regression", "binary", "multiclass"])
def task(request):
    return request.param


@pytest.fixture
def few_rounds(request, monkeypatch):
    """The presets' LightGBM runs end early, for tests that are not about how much they learn.

    On clean labels they would go on for thousands of rounds. Only runs that may stop by themselves
    are cut; folds and refits follow from those. `@pytest.mark.rounds(n)` sets the limit.
    """
    import lightgbm

    marker, train = request.node.get_closest_marker("rounds"), lightgbm.engine.train
    most = marker.args[0] if marker else 20

    def cut(params, data, rounds, *args, **options):
        may_stop = any(getattr(each, "stop", None) for each in options["callbacks"])
        return train(params, data, min(rounds, most) if may_stop else rounds, *args, **options)

    monkeypatch.setattr(lightgbm.engine, "train", cut)


def pytest_collection_finish():
    # What has been imported lives to the end, and need not be searched for garbage again and again.
    gc.freeze()


def pytest_configure(config):
    config.addinivalue_line("markers", "rounds(n): the limit that `few_rounds` sets")
