"""Fully Bayesian Gaussian-process regression on PyMC, PyTensor and ArviZ."""

from importlib.metadata import version as _version

from bayesgp.basis import Basis, Fourier, Polynomial, RadialBasis
from bayesgp.checks import check
from bayesgp.common import FitWarning
from bayesgp.crossval import compare, loo
from bayesgp.fit import fit
from bayesgp.gp import GP
from bayesgp.kernels import (
    RQ,
    SE,
    Constant,
    Features,
    Group,
    Matern,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Stationary,
)
from bayesgp.linear import LinearModel
from bayesgp.marginal import Marginal
from bayesgp.noise import KnownNoise, StudentTNoise, VaryingNoise
from bayesgp.plots import plot_checks, plot_components, plot_fit, plot_functions, plot_kernel
from bayesgp.predict import predict, weight_posterior
from bayesgp.report import write_report
from bayesgp.simulate import replicate, sample_functions, sample_prior
from bayesgp.storage import load, save

__version__ = _version("bayesgp")

__all__ = [
    "GP",
    "RQ",
    "SE",
    "Basis",
    "Constant",
    "Features",
    "FitWarning",
    "Fourier",
    "Group",
    "KnownNoise",
    "LinearModel",
    "Marginal",
    "Matern",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Polynomial",
    "RadialBasis",
    "Stationary",
    "StudentTNoise",
    "VaryingNoise",
    "check",
    "compare",
    "fit",
    "load",
    "loo",
    "plot_checks",
    "plot_components",
    "plot_fit",
    "plot_functions",
    "plot_kernel",
    "predict",
    "replicate",
    "sample_functions",
    "sample_prior",
    "save",
    "weight_posterior",
    "write_report",
]
