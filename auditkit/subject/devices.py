"""The device that an audit runs on."""

import torch

from auditkit.errors import InputError, first_line


def usable_device(name: str) -> torch.device:
    """A GPU also gets full precision and repeatable convolutions, for the rest of the process."""
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # each back end has its own way of saying no
        raise InputError(
            f"[run] device: this machine has no usable {name!r} ({first_line(error)}); "
            "remove the key to run on the CPU"
        ) from error
    if device.type == "cuda":
        # By default, convolutions round their inputs to 11 bits and may add in any order.
        cudnn = torch.backends.cudnn
        cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = cudnn.benchmark = False
        cudnn.deterministic = True
    return device
