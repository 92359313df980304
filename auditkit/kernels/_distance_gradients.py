"""The least distances as a step that autograd can go back through."""

from typing import Any

import torch
from torch import Tensor

from auditkit.kernels import _twins
from auditkit.kernels._backends import compiled, cuda_for, run, runner_for


class MinDistances(torch.autograd.Function):
    @staticmethod
    def forward(patches: Tensor, prototypes: Tensor) -> Any:
        return run("min_distances", patches, prototypes)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.runner = runner_for(inputs[0])
        ctx.cuda = cuda_for("min_distances", inputs[0])
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*inputs, output[1])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> Any:
        tensors = *ctx.saved_tensors, upstream
        # Gradients are on here when a second derivative is wanted, which needs the twin's graph.
        if torch.is_grad_enabled() or not (ctx.cuda or ctx.runner):
            return _twins.min_distances_backward(*tensors)
        if ctx.cuda:
            return tuple(ctx.cuda.min_distances_backward(*tensors))
        return compiled(ctx.runner.min_distances_backward, *tensors, *ctx.needs_input_grad)
