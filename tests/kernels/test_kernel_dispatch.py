import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import ones

from auditkit import kernels
from auditkit.kernels import head_hvp, min_distances, rbf_columns, rbf_sums

COMPILED = kernels.available_backends()[:-1]


def every_result(points):
    """Run each kernel on work that is large enough to be shared between threads."""
    images = points.view(10, -1, points.shape[1]).clone().requires_grad_()
    prototypes = (points[:300] + 0.5).requires_grad_()
    distances, winners = min_distances(images, prototypes)
    probabilities = points[:, :5].softmax(dim=1)
    return [
        distances,
        winners,
        *torch.autograd.grad(distances, (images, prototypes), distances),
        *min_distances(points[None], points[:70] + 0.5),
        *min_distances(points[None], points[:1] + 0.5),
        rbf_sums(points, points, 0.01, points[:, 0]),
        rbf_sums(points[:70], points, 0.01),
        rbf_columns(points, points[:3], 0.01),
        head_hvp(points, probabilities, points[:35].view(7, 5, -1)),
    ]


@pytest.mark.parametrize("backend", COMPILED, indirect=True)
def test_the_thread_count_changes_no_bit(backend, normal):
    points = normal(4200, 37)
    alone = every_result(points)
    for threads in [2, 5]:
        torch.set_num_threads(threads)
        torch.testing.assert_close(every_result(points), alone, rtol=0, atol=0)


@pytest.mark.skipif("cpu-avx512-vnni" not in COMPILED, reason="needs AVX-512 VNNI")
def test_the_screen_in_bytes_changes_no_bit():
    points = torch.randn(4200, 83, generator=torch.Generator().manual_seed(0))
    with kernels.use_backend("cpu-avx512"):
        expected = every_result(points)
    torch.testing.assert_close(every_result(points), expected, rtol=0, atol=0)


def test_calls_from_several_python_threads_agree(normal):
    points = normal(2100, 37)
    torch.set_num_threads(2)
    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(every_result, [points] * 3):
            torch.testing.assert_close(results, every_result(points), rtol=0, atol=0)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads through /proc")
def test_the_kernels_start_no_threads_beside_torchs():
    script = """
import os, torch
from auditkit.kernels import rbf_sums
torch.set_num_threads(1)
points = torch.randn(3000, 40)
count = lambda: len(os.listdir("/proc/self/task"))
before = count()
rbf_sums(points, points, 0.1)
assert count() == before
torch.set_num_threads(3)
before = count()
rbf_sums(points, points, 0.1)
assert count() == before + 2
points.exp()
assert count() == before + 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_fastest_back_end_is_the_default(compiled_backends_run):
    with kernels.use_backend("torch"):
        assert kernels.backend() == "torch"
    rbf_sums(ones(2, 2), ones(2, 2), 1)
    assert compiled_backends_run == {kernels.backend()} == {COMPILED[0]}
    assert COMPILED[-1] == "cpu-portable"


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match="cannot run 'cpu-vax'"), kernels.use_backend("cpu-vax"):
        pass


def test_other_devices_go_to_the_twin(compiled_backends_run):
    points = ones(6, 3, device="meta")
    assert min_distances(points[None], points)[0].is_meta
    assert rbf_sums(points, points, 1).is_meta
    assert rbf_columns(points, points, 1).is_meta
    assert head_hvp(points, points[:, :1], points[:, None]).is_meta
    assert not compiled_backends_run


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: min_distances(ones(4, 3), ones(2, 3)), ValueError, r"patches .* \[b, n, c\]"),
        (lambda: min_distances(ones(1, 4, 3), ones(2, 5)), ValueError, r"c=3\], not \[2, 5\]"),
        (lambda: min_distances(ones(1, 0, 3), ones(2, 3)), ValueError, "at least one patch"),
        (lambda: min_distances(ones(1, 4, 3), ones(2, 3).double()), TypeError, "float64"),
        (lambda: min_distances(ones(1, 4, 3).half(), ones(2, 3).half()), TypeError, "float16"),
        (lambda: rbf_sums(ones(4, 3).numpy(), ones(2, 3), 1), TypeError, "is numpy's"),
        (lambda: rbf_sums(ones(4, 3), None, 1), TypeError, "others must be a torch tensor"),
        (lambda: rbf_sums(ones(4, 3), ones(2, 3), 1, ones(4)), ValueError, "weights"),
        (lambda: rbf_sums(ones(4, 3), ones(2, 3), -1), ValueError, "gamma"),
        (lambda: rbf_columns(ones(4, 3), ones(2, 3), torch.nan), ValueError, "gamma"),
        (lambda: rbf_columns(ones(4, 3).long(), ones(2, 3), 1), TypeError, "int64"),
        (lambda: rbf_columns(ones(4, 3), ones(2, 3, device="meta"), 1), TypeError, "on meta"),
        (lambda: head_hvp(ones(4, 3), ones(5, 1), ones(2, 1, 3)), ValueError, "probabilities"),
        (lambda: head_hvp(ones(4, 3), ones(4, 1), ones(2, 2, 3)), ValueError, "vectors"),
        (lambda: head_hvp(ones(4, 3), ones(4, 1), ones(2, 1, 3), bias=True), ValueError, "4 col"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
