"""Hessian-vector products for a linear head."""

from typing import cast

from auditkit.kernels._arrays import Values
from auditkit.kernels._backends import compiled, cuda_for, in_torch, runner_for
from auditkit.kernels._checks import check_tensors

# Wide enough for a softmax taken in half precision.
_SUM_TOLERANCE = 0.01


def head_hvp(
    features: Values,
    probabilities: Values,
    vectors: Values,
    *,
    weights: Values | None = None,
    bias: bool = False,
    damping: float = 0.0,
) -> Values:
    """Multiply vectors by the Hessian of a linear head's mean cross-entropy.

    Takes `features[n, d]`, the head's `probabilities[n, k]` and `vectors[m, k, d]`, each laid out
    like the head's weight matrix. Returns `[m, k, d]`:

        (1/n) Σ_i weights[i]·H_i v + damping·v,   H_i = (diag(p_i) − p_i p_iᵀ) ⊗ x_i x_iᵀ

    The divisor is n, not the sum of `weights[n]`; with no cases only the damping is left. Rows of
    `probabilities` must sum to 1, except that k = 1 means one sigmoid logit, whose curvature is
    p(1 − p). With `bias`, x ends in a 1: vectors and the result are `[m, k, d + 1]`, the bias last,
    and it is damped like the rest. Not differentiable.
    """
    check_tensors(
        features=(features, "nd"),
        probabilities=(probabilities, "nk"),
        vectors=(vectors, "mke"),
        weights=(weights, "n"),
    )
    width = features.shape[1]
    if vectors.shape[2] != width + bias:
        raise ValueError(
            f"vectors must have {width + bias} columns for {width} features "
            f"{'and a' if bias else 'and no'} bias, not {vectors.shape[2]}"
        )
    arguments = features, probabilities, vectors, weights, bias, damping
    if (cuda := cuda_for("head_hvp", features)) or (runner := runner_for(features)) is None:
        products = in_torch("head_hvp", cuda, *arguments)
        softmax = probabilities.shape[1] > 1
        unbalanced = softmax and bool((abs(probabilities.sum(1) - 1) > _SUM_TOLERANCE).any())
    else:
        products, imbalance = compiled(runner.head_hvp, *arguments)
        unbalanced = imbalance > _SUM_TOLERANCE
    if unbalanced:
        raise ValueError("each row of probabilities must sum to 1")
    return cast(Values, products)
