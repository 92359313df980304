"""Fused kernels for similarity and Hessian-vector products.

They take torch tensors or numpy arrays, and return the kind that they were given. Arrays do not
import torch, unless the call is sent to a GPU or a twin.

All arguments of one call share a device and a type, float32 or float64, and so does the result.
A wrong type raises `TypeError` and a wrong shape `ValueError`. Any strides will do.
"""

from typing import TYPE_CHECKING

from auditkit.kernels._backends import available_backends, backend, on_device, use_backend
from auditkit.kernels._distances import min_distances
from auditkit.kernels._hessian import head_hvp
from auditkit.kernels._rbf import rbf_columns, rbf_sums
from auditkit.kernels._threads import thread_count

__all__ = [
    "available_backends",
    "backend",
    "head_hvp",
    "min_distances",
    "network_gnvp",
    "network_hvp",
    "on_device",
    "rbf_columns",
    "rbf_sums",
    "thread_count",
    "use_backend",
]

if TYPE_CHECKING:
    from auditkit.kernels._networks import network_gnvp, network_hvp
else:

    def __getattr__(name):
        if name not in ("network_gnvp", "network_hvp"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from auditkit.kernels import _networks

        return getattr(_networks, name)
