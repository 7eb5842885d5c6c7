"""Covariance functions and their algebra."""

from bayesgp.kernels.base import Kernel, Scope
from bayesgp.kernels.dot_product import Constant, Features, Group
from bayesgp.kernels.matern import Matern, Matern12, Matern32, Matern52
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.stationary import RQ, SE, Stationary

__all__ = [
    "RQ",
    "SE",
    "Constant",
    "Features",
    "Group",
    "Kernel",
    "Matern",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Scope",
    "Stationary",
]
