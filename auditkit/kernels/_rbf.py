"""Sums and columns of the RBF kernel matrix, exp(−γ‖x − y‖²)."""

from auditkit.kernels._arrays import Values
from auditkit.kernels._backends import run
from auditkit.kernels._checks import check_gamma, check_tensors


def rbf_sums(points: Values, others: Values, gamma: float, weights: Values | None = None) -> Values:
    """Sum each row of the kernel matrix: `result[i] = Σ_j weights[j]·exp(−γ‖x_i − y_j‖²)`.

    Takes `points[n, c]`, `others[m, c]` and `weights[m]` (1 if left out), and returns `[n]`. The
    n × m matrix is never held, and sums are carried in float64. Pass one object as both `points`
    and `others` to halve the work; the sums then include each point's own term. Not differentiable.
    """
    check_tensors(points=(points, "nc"), others=(others, "mc"), weights=(weights, "m"))
    sums: Values = run("rbf_sums", points, others, check_gamma(gamma), weights)
    return sums


def rbf_columns(points: Values, others: Values, gamma: float) -> Values:
    """Compute a few columns of the kernel matrix: `result[j, i] = exp(−γ‖x_i − y_j‖²)`.

    Takes `points[n, c]` and `others[m, c]`, and returns `[m, n]`. It is made for small m: one pass
    over `points` with no set-up, so keep `points` contiguous when calling it many times. Equal
    points give exactly 1. Not differentiable.
    """
    check_tensors(points=(points, "nc"), others=(others, "mc"))
    columns: Values = run("rbf_columns", points, others, check_gamma(gamma), has_cuda=False)
    return columns
