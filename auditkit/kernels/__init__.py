"""Fused kernels for similarity, Hessian-vector products and the SHAP values of trees.

They take torch tensors or numpy arrays, and return the kind that they were given. Arrays do not
import torch, unless the call is sent to a GPU or a twin. The network products take tensors alone,
and the searches for several neighbours and `TreeSum` arrays alone.

All arguments of one call share a device and a type, float32 or float64, and so does the result.
A wrong type raises `TypeError` and a wrong shape `ValueError`. Any strides will do.
"""

from typing import TYPE_CHECKING

from auditkit.kernels._backends import available_backends, backend, on_device, use_backend
from auditkit.kernels._distances import min_distances
from auditkit.kernels._hessian import head_hvp
from auditkit.kernels._neighbours import nearest_codes, nearest_points
from auditkit.kernels._rbf import rbf_columns, rbf_sums
from auditkit.kernels._threads import thread_count
from auditkit.kernels._trees import Tree, TreeSum

__all__ = [
    "Tree",
    "TreeSum",
    "available_backends",
    "backend",
    "head_hvp",
    "min_distances",
    "nearest_codes",
    "nearest_points",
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
