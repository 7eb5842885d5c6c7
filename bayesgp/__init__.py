"""Fully Bayesian Gaussian-process regression on PyMC, PyTensor and ArviZ."""

from importlib.metadata import version as _version

from bayesgp.base.errors import FitWarning
from bayesgp.basis.base import Basis
from bayesgp.basis.levels import Levels
from bayesgp.basis.standard import Fourier, Polynomial, RadialBasis
from bayesgp.checks import check
from bayesgp.fitting.fit import fit
from bayesgp.fitting.from_pymc import from_pymc
from bayesgp.fitting.update import update
from bayesgp.forecasting.backtest import backtest
from bayesgp.forecasting.forecast import forecast
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.change_point import ChangePoint
from bayesgp.kernels.coregion import Coregion
from bayesgp.kernels.dot_product import Constant, Features, Group
from bayesgp.kernels.matern import Matern, Matern12, Matern32, Matern52
from bayesgp.kernels.oscillator import Oscillator
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.stationary import RQ, SE, Stationary
from bayesgp.likelihoods.censored import Censored
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.group_noise import GroupNoise
from bayesgp.likelihoods.noise import KnownNoise, StudentTNoise, VaryingNoise
from bayesgp.likelihoods.standard import Bernoulli, Binomial, NegativeBinomial, Poisson
from bayesgp.model.gp import GP
from bayesgp.model.linear import LinearModel
from bayesgp.plots.checks import plot_checks
from bayesgp.plots.components import plot_components
from bayesgp.plots.fit import plot_fit
from bayesgp.plots.functions import plot_functions
from bayesgp.plots.kernel import plot_kernel
from bayesgp.prediction.draws import replicate, sample_functions, sample_prior
from bayesgp.prediction.loo import compare, loo
from bayesgp.prediction.moments import predict, weight_posterior
from bayesgp.prediction.predictor import Predictor
from bayesgp.prediction.relevance import relevance
from bayesgp.process.mean import Mean
from bayesgp.pymc_bridge.marginal.gp import Marginal
from bayesgp.report.page import write_report
from bayesgp.selection.auto import auto_gp
from bayesgp.trace.files import load, save

__version__ = _version("bayesgp")

__all__ = [
    "GP",
    "RQ",
    "SE",
    "Basis",
    "Bernoulli",
    "Binomial",
    "Censored",
    "ChangePoint",
    "Constant",
    "Coregion",
    "Features",
    "FitWarning",
    "Fourier",
    "Group",
    "GroupNoise",
    "Kernel",
    "KnownNoise",
    "Levels",
    "Likelihood",
    "LinearModel",
    "Marginal",
    "Matern",
    "Matern12",
    "Matern32",
    "Matern52",
    "Mean",
    "NegativeBinomial",
    "Oscillator",
    "Periodic",
    "Poisson",
    "Polynomial",
    "Predictor",
    "RadialBasis",
    "Stationary",
    "StudentTNoise",
    "VaryingNoise",
    "auto_gp",
    "backtest",
    "check",
    "compare",
    "fit",
    "forecast",
    "from_pymc",
    "load",
    "loo",
    "plot_checks",
    "plot_components",
    "plot_fit",
    "plot_functions",
    "plot_kernel",
    "predict",
    "relevance",
    "replicate",
    "sample_functions",
    "sample_prior",
    "save",
    "update",
    "weight_posterior",
    "write_report",
]
