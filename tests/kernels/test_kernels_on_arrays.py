import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from auditkit import kernels


def results(points, probabilities):
    return [
        *kernels.min_distances(points[None], points[:9] + 0.5),
        kernels.rbf_sums(points, points, 0.1, points[:, 0] * 2),
        kernels.rbf_columns(points, points[:2], 0.1),
        kernels.head_hvp(points, probabilities, points[:6].reshape(2, 3, -1), damping=0.5),
    ]


def test_arrays_give_the_bits_that_tensors_give(backend, normal):
    points, probabilities = normal(130, 7), normal(130, 3).softmax(dim=1)
    backwards = points.flip(0).numpy()[::-1]
    backwards.flags.writeable = False
    found = results(backwards, probabilities.numpy())
    for ours, expected in zip(found, results(points, probabilities), strict=True):
        np.testing.assert_array_equal(ours, expected.numpy(), strict=True)
        assert isinstance(ours, np.ndarray)


@pytest.mark.parametrize(
    ("points", "others", "message"),
    [
        (np.ones((2, 2)), torch.ones(2, 2).double(), "on cpu, but points is numpy's float64"),
        (np.ones((2, 2)), np.ones((2, 2), np.float32), "numpy's float32"),
        (np.ones((2, 2), int), np.ones((2, 2), int), "not int64"),
        (np.ones((2, 2), ">f4"), np.ones((2, 2), ">f4"), "not >f4"),
        ([[1.0]], np.ones((1, 1)), "not list"),
    ],
)
def test_arrays_of_a_wrong_type_are_named(points, others, message):
    with pytest.raises(TypeError, match=message):
        kernels.rbf_sums(points, others, 1)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads through /proc")
def test_arrays_need_no_torch_leave_no_thread_and_survive_a_fork():
    script = """
import os, signal, sys, time
import numpy as np
from auditkit import kernels
points = np.random.default_rng(0).normal(size=(3000, 40))
sums = lambda: kernels.rbf_sums(points, points, 0.1).tobytes()
count = lambda: len(os.listdir("/proc/self/task"))
before = count()
with kernels.on_device("cpu"):
    first = sums()
assert kernels.backend().startswith("cpu-") and kernels.thread_count() == 3
assert "torch" not in sys.modules
while count() != before:  # a joined thread stays listed for a moment
    time.sleep(0.01)
if os.fork() == 0:
    os._exit(sums() != first)
assert os.wait()[1] == 0
import torch
torch.set_num_threads(1)
assert kernels.thread_count() == 1 and sums() == first
torch.set_num_threads(2)
assert sums() == first
if os.fork() == 0:
    signal.alarm(60)
    os._exit(sums() != first)
assert os.wait()[1] == 0
"""
    environment = os.environ | {"OMP_NUM_THREADS": "3"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, timeout=120)
