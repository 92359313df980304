import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_folder():
    if "AUDITKIT_DATA" not in os.environ:
        pytest.skip("needs the real data sets: set AUDITKIT_DATA to their folder")
    return Path(os.environ["AUDITKIT_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep every test away from the developer's own signing key and cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUDITKIT_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("AUDITKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("AUDITKIT_KEY_PASSWORD", raising=False)
        yield
