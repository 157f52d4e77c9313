import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_root():
    """The folder of real data sets, which is not part of the repository."""
    if "DGL_GT_DATA" not in os.environ:
        pytest.skip("DGL_GT_DATA is not set")
    return Path(os.environ["DGL_GT_DATA"]).resolve()
