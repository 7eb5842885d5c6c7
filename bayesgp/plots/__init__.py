"""Figures. matplotlib is imported only when one is drawn."""

from bayesgp.plots.fit import plot_fit
from bayesgp.plots.functions import plot_functions

__all__ = ["plot_fit", "plot_functions"]
