import os
import shlex
import subprocess
from pathlib import Path

import pytest
import torch

from auditkit import kernels
from auditkit.kernels import _backends, _gpus
from auditkit.kernels._cuda import CudaKernels

CUDA_SOURCES = Path(__file__).parents[2] / "csrc" / "cuda"
# Without a GPU, one skip in test_cuda_kernels.py speaks for all of these tests.
CUDA_BACKENDS = ["emulated", "cuda"] if torch.cuda.is_available() else ["emulated"]


class Spy:
    """Stands in for a compiled back end, and notes its name at each use."""

    def __init__(self, name, runner, ran):
        self.name, self.runner, self.ran = name, runner, ran

    def __getattr__(self, kernel):
        self.ran.add(self.name)
        return getattr(self.runner, kernel)


class EmulatedKernels(CudaKernels):
    """The CUDA kernels' own source and launch code, on CPU threads that take turns."""

    def _stream(self):
        return 0

    def _empty(self, dtype, *shape):
        """With every bit set, which is NaN or −1."""
        return torch.full((*shape, dtype.itemsize), 255, dtype=torch.uint8).view(dtype)[..., 0]


@pytest.fixture(scope="session")
def emulate(tmp_path_factory):
    """Compile CUDA source for the CPU, and give its kernels."""

    def build(source):
        library = tmp_path_factory.mktemp("cuda") / "emulated.so"
        compiler = [os.environ.get("CXX", "c++"), "-x", "c++", "-std=c++20", "-O2", "-Wall"]
        options = [*shlex.split(os.environ.get("CXXFLAGS", "")), "-shared", "-fPIC"]
        subprocess.run(
            [*compiler, *options, f"-I{CUDA_SOURCES}", source, "-o", library], check=True
        )
        return EmulatedKernels(library, torch.device("cpu"))

    return build


@pytest.fixture(scope="session")
def emulated_gpu(emulate):
    return _gpus.Gpu(emulate(CUDA_SOURCES / "kernels.cu"))


@pytest.fixture
def compiled_backends_run(monkeypatch):
    ran = set()
    spies = {name: Spy(name, runner, ran) for name, runner in _backends._RUNNERS.items()}
    monkeypatch.setattr(_backends, "_RUNNERS", spies)
    return ran


@pytest.fixture(params=[*kernels.available_backends(), *CUDA_BACKENDS])
def backend(request, compiled_backends_run, monkeypatch):
    """Force each back end in turn. The test fails unless that one, and no other, ran."""
    name = request.param
    if name in kernels.available_backends():
        with kernels.use_backend(name):
            yield name
        assert compiled_backends_run == {name} - {"torch"}
        return
    gpu = request.getfixturevalue("emulated_gpu") if name == "emulated" else _gpus.open_gpu(0)
    assert gpu, "there is a GPU, but the CUDA kernels were not built"
    assert not gpu.try_all()[1]
    monkeypatch.setattr(gpu, "kernels", Spy(name, gpu.kernels, compiled_backends_run))
    monkeypatch.setattr(_gpus, "open_gpu", lambda index: gpu)
    with kernels.on_device("cuda:0"):
        yield name
    assert name in compiled_backends_run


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
