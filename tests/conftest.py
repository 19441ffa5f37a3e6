import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("FEEDLINE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real files that other people made. It is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("the real test data is absent: set FEEDLINE_TEST_DATA to its folder")
    return SHARED


@pytest.fixture(scope="session")
def tf():
    """TensorFlow, as an oracle."""
    return pytest.importorskip("tensorflow")
