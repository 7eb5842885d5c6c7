"""The likelihood's curvature in θ, for the price of a gradient or two.

The average of the observed and the expected information is ½ αᵀC_i C⁻¹ C_j α, where C_i = ∂C/∂θ_i
and α = C⁻¹r (Gilmour, Thompson and Cullis 1995). The traces that make either one costly cancel in
it, so that only products of a matrix and a vector are left.
"""

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.solvers.base import Solver
from bayesgp.solvers.sites import Batch, Sites


def average_information(solver: Solver, thetas: Array, sites: Sites) -> Array:
    """The information at thetas[0], along the small steps from there to each other row of `thetas`.

    The solver must be one that `multiplies_cheaply`.
    """
    batch = Batch(thetas, sites, solver.baseline, keeps_work=True)
    first = next(iter(batch))
    with np.errstate(all="ignore"):
        conditional = solver.factorise(first, None)
        [alpha] = conditional.precision_times(first.residuals)
        products = solver.kernel_times(thetas, alpha) + batch.variances * alpha
        changes = products[1:] - products[0]
        information = changes @ conditional.precision_times(changes).T / 2
        if not batch.has_fixed_residuals:  # a mean's parameters have the usual information
            shifts = np.broadcast_to(batch.residuals, products.shape)[1:] - first.residuals
            information += shifts @ conditional.precision_times(shifts).T
    return information
