"""What is particular to CUDA. The `backend` fixture runs the other files' tests on it too."""

import copy

import pytest
import torch

from auditkit import kernels
from auditkit.kernels import _gpus, _twins

needs_gpu = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="no NVIDIA GPU: the CUDA kernels ran only in emulation"
)
CPU = kernels.backend()


@pytest.fixture
def fresh_gpu(emulated_gpu, monkeypatch):
    gpu = _gpus.Gpu(copy.copy(emulated_gpu.kernels))
    monkeypatch.setattr(_gpus, "open_gpu", lambda index: gpu)
    return gpu


def crash(*arguments):
    raise RuntimeError("no kernel image is available")


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (lambda *arguments: 1.001 * _twins.rbf_sums(*arguments), "differs from its twin"),
        (lambda *arguments: torch.nan * _twins.rbf_sums(*arguments), "differs from its twin"),
        (crash, "did not run (no kernel image is available)"),
    ],
)
def test_a_wrong_kernel_is_replaced_and_named(fresh_gpu, caplog, broken, reason):
    fresh_gpu.kernels.rbf_sums = broken
    with kernels.on_device("cuda:0"):
        assert kernels.rbf_sums(torch.ones(2, 3), torch.ones(4, 3), 1).tolist() == [4, 4]
    assert f"the CUDA kernel rbf_sums in float32 {reason}" in caplog.text
    failure = "CUDA failed its check for rbf_sums in float32, rbf_sums in float64"
    assert kernels.backend("cuda:0") == f"cuda + {CPU} + torch ({failure})"


def test_cuda_is_not_named_when_none_of_it_runs(fresh_gpu):
    fresh_gpu.kernels._launch = crash
    assert kernels.backend("cuda:0").startswith(f"{CPU} + torch (CUDA failed")


def test_calls_move_only_inside_the_block(fresh_gpu, compiled_backends_run):
    points = torch.ones(2, 3)
    with kernels.on_device("cuda:0"):
        kernels.rbf_sums(points, points, 1)
    assert not compiled_backends_run
    assert kernels.backend("cuda:0") == f"cuda + {CPU}"
    kernels.rbf_sums(points, points, 1)
    assert compiled_backends_run == {CPU}


@pytest.mark.parametrize("device", ["cuda:0", "mps"])
def test_without_kernels_for_a_device_calls_stay_on_the_cpu(
    compiled_backends_run, monkeypatch, device
):
    monkeypatch.setattr(_gpus, "open_gpu", lambda index: None)
    with kernels.on_device(device):
        kernels.rbf_sums(torch.ones(2, 3), torch.ones(2, 3), 1)
    assert compiled_backends_run == {CPU}
    assert kernels.backend(device).startswith(f"{CPU} + torch (no {device[:4]} kernels")


def test_the_emulation_catches_misused_barriers(emulate, tmp_path):
    source = tmp_path / "mirror.cu"
    source.write_text("""
        #include "interface.h"
        namespace auditkit::cuda {
        struct Mirror {
          float* values;
          Index waiting;
          struct Shared { float values[kThreads]; };
          void operator()(Job& job) const { job.launch(*this, 1); }
          Collective run(Index, int thread, Shared& shared) const {
            shared.values[thread] = values[thread];
            if (thread < waiting) AUDITKIT_BARRIER();
            values[thread] = shared.values[kThreads - 1 - thread];
          }
        };
        AUDITKIT_EXPORT(mirror_float32, Mirror)
        }
    """)
    launch, values = emulate(source)._launch, torch.arange(256.0)
    launch("mirror", (values,), (), (256,))
    assert values.tolist() == list(range(255, -1, -1))
    with pytest.raises(RuntimeError, match="different barriers"):
        launch("mirror", (values.clone(),), (), (100,))
    launch("mirror", (values,), (), (0,))
    assert values.isnan().sum() == 128


def every_result(points):
    images = points.view(10, -1, points.shape[1]).clone().requires_grad_()
    prototypes = (points[:300] + 0.5).requires_grad_()
    distances, winners = kernels.min_distances(images, prototypes)
    return [
        distances,
        winners,
        *torch.autograd.grad(distances.mean(), (images, prototypes)),
        kernels.rbf_sums(points, points, 0.01),
        kernels.rbf_columns(points, points[:3], 0.01),
        kernels.head_hvp(points, points[:, :5].softmax(1), points[:35].view(7, 5, -1)),
    ]


@needs_gpu
def test_tensors_on_the_gpu_follow_torchs_stream_and_repeat_their_bits(normal):
    assert kernels.backend("cuda") == f"cuda + {CPU}"
    points = normal(42_000, 37)
    source = points.cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(source)
        torch.cuda._sleep(10**9)  # A kernel on another stream would see the zeros.
        first, second = every_result(late.copy_(source)), every_result(source)
        assert all(result.is_cuda for result in first)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        expected = every_result(points)
        torch.testing.assert_close(first, expected, rtol=1e-4, atol=1e-5, check_device=False)
