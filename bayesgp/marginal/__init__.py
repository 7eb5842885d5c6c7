"""A GP inside the user's own PyMC model."""

from bayesgp.marginal.gp import Marginal

__all__ = ["Marginal"]
