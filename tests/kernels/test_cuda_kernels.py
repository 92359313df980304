"""What is particular to CUDA. The `backend` fixture runs the other files' tests on it too."""

import copy
import math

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


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=needs_gpu)])
def cuda(request):
    gpu = _gpus.open_gpu(0) if request.param == "cuda" else request.getfixturevalue("emulated_gpu")
    return gpu.kernels


def test_rounding_to_halves_that_all_falls_against_the_winner(cuda, dtype):
    def point(first, second):
        """Of the length that the screen gives its points, so that it rounds these very values."""
        values = torch.tensor([first] * 63 + [second] * 63, dtype=torch.float64)
        return values, (2**28 - values.square().sum()).sqrt()

    down, up = 1 + 0.49 / 1024, 1 + 0.51 / 1024
    points = torch.zeros(6, 129, dtype=torch.float64)
    for row, sizes in enumerate([(0, 2048 * up), (2048 * down, 0), (1024 * down, 1024 * up)]):
        points[row, :126], points[row, 126 + row] = point(*sizes)
    points[0] *= 1.0001
    # Zeros hold the centre at the origin.
    patches, prototypes = points[None, :2].to(dtype), points[[3, 2, 4, 5]].to(dtype)
    rounded = points.half().double()
    assert (rounded[:2] - rounded[2]).norm(dim=1).argmin() == 0
    assert _twins.min_distances(patches, prototypes)[1][0, 1] == 1
    assert cuda.min_distances(patches, prototypes)[1][0, 1] == 1


@pytest.mark.parametrize("size", [16, 17, 64, 65, 112, 113, 128, 129])
@pytest.mark.parametrize("offset", [0, 1])
def test_each_width_of_tile_from_any_address(cuda, normal, size, offset):
    def placed(*shape):
        return normal(offset + math.prod(shape)).to(cuda.device)[offset:].view(shape)

    probabilities = placed(140, 1).sigmoid()
    for name, *arguments in [
        ("min_distances", placed(2, size, 72), placed(130, 72)),
        ("rbf_sums", placed(9, 72), placed(size, 72), 0.01, placed(size)),
        ("head_hvp", placed(140, 72), probabilities, placed(size, 1, 72), placed(140), False, 0.0),
    ]:
        ours, expected = getattr(cuda, name)(*arguments), getattr(_twins, name)(*arguments)
        torch.testing.assert_close(ours, expected)


@needs_gpu
def test_work_too_large_for_the_scratch_memory_comes_in_pieces(normal):
    rows, queries = normal(2_200_000, 4).cuda(), normal(1400, 4).cuda()
    halves = [kernels.min_distances(rows[None], half)[1] for half in queries.chunk(2)]
    assert torch.equal(kernels.min_distances(rows[None], queries)[1], torch.cat(halves, dim=1))
    head, vectors = (rows, rows.softmax(1)), normal(20, 4, 4).cuda()
    singles = torch.cat([kernels.head_hvp(*head, vector[None]) for vector in vectors])
    torch.testing.assert_close(kernels.head_hvp(*head, vectors), singles)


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
