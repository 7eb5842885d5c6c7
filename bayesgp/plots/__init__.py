"""Figures. matplotlib is imported only when one is drawn."""

from bayesgp.plots.checks import plot_checks
from bayesgp.plots.components import plot_components
from bayesgp.plots.fit import plot_fit
from bayesgp.plots.functions import plot_functions
from bayesgp.plots.kernel import plot_kernel

__all__ = ["plot_checks", "plot_components", "plot_fit", "plot_functions", "plot_kernel"]
