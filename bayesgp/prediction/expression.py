"""The posterior mean and sd of f as PyTensor expressions of the inputs (R&W eq. 2.41)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph

from bayesgp.base.arrays import Array, Tensor
from bayesgp.kernels.bound import Pairs
from bayesgp.kernels.derivatives import elementwise_derivative
from bayesgp.process.process import Process
from bayesgp.runtime.memory import SharesPrograms, compiled
from bayesgp.runtime.numpy_graph import Program
from bayesgp.solvers.base import PosteriorOfF

#: The sd's gradient stays finite where rounding leaves no variance.
_LEAST_VARIANCE = np.float64(1e-300)


class Coefficients(NamedTuple):
    """All that f's moments need from a fit, as arrays or as tensors. Most have an axis of draws.

    For one draw, let h be a new row's features, and k its covariances with the training rows.
    In h `of_features` + k `of_rows`, the first entry is the mean of f less its offset, and the
    others' squares add up to the variance that the weights add. The rest of the variance is
    k(x, x) − |k `whitener`|².
    """

    shares: Any
    thetas: Any
    of_features: Any
    rows: Any
    of_rows: Any
    whitener: Any

    @classmethod
    def of(cls, conditionals: Sequence[PosteriorOfF], shares: Array, rows: Array) -> Self:
        """From batches of draws, under a solver that `has_dual_form`."""
        means, roots = zip(*(each.weights() for each in conditionals), strict=True)
        of_features = np.concatenate([np.concatenate(means)[..., None], np.concatenate(roots)], 2)
        of_rows, whitener = zip(*(each.dual_form() for each in conditionals), strict=True)
        thetas = np.concatenate([each.batch.thetas for each in conditionals])
        return cls(shares, thetas, of_features, rows, *map(np.concatenate, (of_rows, whitener)))


@dataclass(frozen=True, eq=False)
class MomentGraphs(SharesPrograms):
    """The expressions for one prior of f. Fits to more rows share their programs."""

    process: Process
    #: The columns along which some sites observe slopes.
    moved: tuple[int, ...]

    def at(self, X: Tensor, fit: Coefficients) -> tuple[Tensor, Tensor]:
        """The mean and the sd of f at each row of X, over all the draws."""
        process, kernel, theta = self.process, self.process.kernel, pt.dvector("theta")

        def by_draw(expression: Tensor) -> Tensor:
            return vectorize_graph(expression, {theta: fit.thetas})

        combined, variances = pt.zeros((fit.shares.shape[0], X.shape[0], 1)), 0.0
        if process.linear.width:
            combined = process.linear.design(X) @ fit.of_features
        if kernel is not None:
            with_sites = kernel.at_sites(self.moved, None) if self.moved else kernel
            k = by_draw(with_sites.covariance(Pairs(X, fit.rows), theta))
            combined += k @ fit.of_rows
            variances = by_draw(kernel.variance(X, theta)) - pt.sqr(k @ fit.whitener).sum(axis=-1)
        means = by_draw(process.offset(X, theta)) + combined[..., 0]
        variances = pt.maximum(variances + pt.sqr(combined[..., 1:]).sum(axis=-1), 0.0)
        mean = fit.shares @ means
        variance = fit.shares @ (variances + pt.sqr(means - mean))
        return mean, pt.sqrt(pt.maximum(variance, _LEAST_VARIANCE))

    @compiled
    def gradients(self) -> Program:
        """The program *coefficients, X ↦ the derivatives of the mean and the sd, in X's shape."""
        fit = Coefficients(*(pt.tensor(dtype=float, shape=[None] * n) for n in (1, 2, 3, 2, 3, 3)))
        X = pt.dmatrix("X")
        return Program([X], [elementwise_derivative(each, X) for each in self.at(X, fit)], fit)
