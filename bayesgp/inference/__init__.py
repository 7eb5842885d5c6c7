"""Mode finding and samplers, for any PyMC model with continuous parameters and proper priors."""

from bayesgp.inference.density import Density
from bayesgp.inference.methods import METHODS, Options, infer
from bayesgp.inference.modes import Hints
from bayesgp.inference.result import Draws

__all__ = ["METHODS", "Density", "Draws", "Hints", "Options", "infer"]
