"""Fully Bayesian Gaussian-process regression on PyMC, PyTensor and ArviZ."""

from importlib.metadata import version as _version

from lazy_loader import attach_stub as _attach_stub

# `__init__.pyi` lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = _attach_stub(__name__, __file__)
__version__ = _version("bayesgp")
