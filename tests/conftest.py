import os

import pytest
from hypothesis import settings

# The data is tiny, so threads only get in each other's way.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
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
