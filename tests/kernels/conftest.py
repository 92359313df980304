import pytest
import torch

from auditkit import kernels
from auditkit.kernels import _backends


class Spy:
    """Stands in for a compiled back end, and notes its name at each use."""

    def __init__(self, runner, ran):
        self.runner, self.ran = runner, ran

    def __getattr__(self, kernel):
        self.ran.add(self.runner.name)
        return getattr(self.runner, kernel)


@pytest.fixture
def compiled_backends_run(monkeypatch):
    ran = set()
    spies = {name: Spy(runner, ran) for name, runner in _backends._RUNNERS.items()}
    monkeypatch.setattr(_backends, "_RUNNERS", spies)
    return ran


@pytest.fixture(params=kernels.available_backends())
def backend(request, compiled_backends_run):
    """Force each back end in turn. The test fails unless that one, and no other, ran."""
    with kernels.use_backend(request.param):
        yield request.param
    assert compiled_backends_run == {request.param} - {"torch"}


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def normal(dtype):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, dtype=dtype, generator=generator)


@pytest.fixture(autouse=True)
def one_thread():
    """The twins' many small operations crawl on a busy machine when each wakes a team."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
