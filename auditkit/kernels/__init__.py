"""Fused kernels for prototype similarity and Hessian-vector products, on torch tensors.

All tensors of one call share a device and a type, float32 or float64, and so does the result.
A wrong type raises `TypeError` and a wrong shape `ValueError`. Any strides will do.
"""

from auditkit.kernels._backends import available_backends, backend, on_device, use_backend
from auditkit.kernels._distances import min_distances
from auditkit.kernels._hessian import head_hvp
from auditkit.kernels._networks import network_gnvp, network_hvp
from auditkit.kernels._rbf import rbf_columns, rbf_sums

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
    "use_backend",
]
