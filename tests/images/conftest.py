import pytest

from auditkit.config import Config, DataSpec, parse
from auditkit.engine.loading import Loaders
from auditkit.engine.registry import discover


@pytest.fixture
def read(tmp_path):
    """Read a path as an audit would, with the given `[data]` keys."""
    loaders = Loaders(discover(()), parse(Config, {"system": {"name": "Test"}}), tmp_path)
    return lambda path, split="test", **spec: loaders.source(path, DataSpec(**spec), split)
