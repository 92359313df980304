"""Sums and columns of the RBF kernel matrix, exp(−γ‖x − y‖²)."""

import torch
from torch import Tensor

from auditkit.kernels import _twins
from auditkit.kernels._backends import as_array, cuda_for, runner_for
from auditkit.kernels._checks import check_gamma, check_tensors


@torch.no_grad()
def rbf_sums(points: Tensor, others: Tensor, gamma: float, weights: Tensor | None = None) -> Tensor:
    """Sum each row of the kernel matrix: `result[i] = Σ_j weights[j]·exp(−γ‖x_i − y_j‖²)`.

    Takes `points[n, c]`, `others[m, c]` and `weights[m]` (1 if left out), and returns `[n]`. The
    n × m matrix is never held, and sums are carried in float64. Pass one tensor as both `points`
    and `others` to halve the work; the sums then include each point's own term. Not differentiable.
    """
    check_tensors(points=(points, "nc"), others=(others, "mc"), weights=(weights, "m"))
    gamma = check_gamma(gamma)
    if cuda := cuda_for("rbf_sums", points):
        return cuda.rbf_sums(points, others, gamma, weights)
    if (runner := runner_for(points)) is None:
        return _twins.rbf_sums(points, others, gamma, weights)
    left = as_array(points)
    right = left if others is points else as_array(others)
    threads = torch.get_num_threads()
    return torch.from_numpy(runner.rbf_sums(threads, left, right, gamma, as_array(weights)))


@torch.no_grad()
def rbf_columns(points: Tensor, others: Tensor, gamma: float) -> Tensor:
    """Compute a few columns of the kernel matrix: `result[j, i] = exp(−γ‖x_i − y_j‖²)`.

    Takes `points[n, c]` and `others[m, c]`, and returns `[m, n]`. It is made for small m: one pass
    over `points` with no set-up, so keep `points` contiguous when calling it many times. Equal
    points give exactly 1. Not differentiable.
    """
    check_tensors(points=(points, "nc"), others=(others, "mc"))
    gamma = check_gamma(gamma)
    if (runner := runner_for(points)) is None:
        return _twins.rbf_columns(points, others, gamma)
    threads = torch.get_num_threads()
    return torch.from_numpy(runner.rbf_columns(threads, as_array(points), as_array(others), gamma))
