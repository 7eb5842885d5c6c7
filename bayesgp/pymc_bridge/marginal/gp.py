"""`pm.gp.Marginal`'s interface, for the user's own PyMC model."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.gp.cov import BaseCovariance

from bayesgp.base.arguments import Seed, check_flag
from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.kernels.base import Kernel
from bayesgp.likelihoods.censored import Censored
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.pymc_bridge.evaluate import evaluator
from bayesgp.pymc_bridge.marginal.likelihood import PropagatedObservations
from bayesgp.pymc_bridge.marginal.loo import add_left_out
from bayesgp.pymc_bridge.marginal.observations import (
    Layout,
    Observations,
    Observed,
    TolerantNormal,
    terms_of,
)
from bayesgp.runtime.settings import standard_settings


class Marginal:
    """f ~ GP(mean_func, cov_func), integrated out, in your own `pm.Model`.

    It stands in for `pm.gp.Marginal` where the noise is independent between rows, and takes the
    same arguments. One default differs: `jitter` follows the signal's variance, where PyMC adds
    10⁻⁶ whatever the units. It also takes our likelihoods, for counts, classes and limits.

    Parameters
    ----------
    mean_func : pm.gp.mean.Mean, default zero
    cov_func : one of our kernels, or a PyMC covariance
        Ours are faster. Each hyperparameter must be a number or a PyTensor variable.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     kernel = bg.Matern52(amplitude=pm.HalfNormal("a"), lengthscale=pm.LogNormal("l"))
    ...     gp = bg.Marginal(cov_func=kernel)
    ...     observed = gp.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("s"))
    """

    def __init__(self, *, mean_func: Any = None, cov_func: Any = None) -> None:
        self.mean_func = pm.gp.mean.Zero() if mean_func is None else mean_func
        self.cov_func = () if cov_func is None else cov_func
        if not all(isinstance(term, Kernel | BaseCovariance) for term in terms_of(self.cov_func)):
            raise TypeError(f"cov_func must be a kernel or a PyMC covariance, not {cov_func!r}")
        self._observed: list[Observed] = []
        self._layout: Layout | None = None

    def __add__(self, other: "Marginal") -> "Marginal":
        if not isinstance(other, Marginal):
            return NotImplemented
        terms = terms_of(self.cov_func) + terms_of(other.cov_func)
        is_one_kind = len({isinstance(term, Kernel) for term in terms}) == 1
        total = reduce(operator.add, terms) if is_one_kind else terms
        return Marginal(mean_func=self.mean_func + other.mean_func, cov_func=total)

    @standard_settings
    def marginal_likelihood(
        self,
        name: str,
        X: Any,
        y: Any,
        sigma: Any = None,
        jitter: float | None = None,
        is_observed: bool = True,
        *,
        likelihood: Likelihood | Censored | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Add the observed variable y, with f integrated out, to the model in context.

        Parameters
        ----------
        name : str
            The variable's name.
        X : array, DataFrame or PyTensor variable
            The inputs.
        y : array or `pm.Data`
            One value for each row.
        sigma : number, array, PyTensor variable or `pm.gp.cov.WhiteNoise`
            The noise's sd, for all rows or for each: y ~ N(m(X), k(X, X) + σ²I).
        jitter : float, optional
            A variance to add to the diagonal.
        likelihood : Likelihood or Censored, optional
            In place of `sigma`, such as `bg.Poisson(exposure)`; `Censored` goes with one. Then f is
            integrated out by expectation propagation. Each of the likelihood's hyperparameters
            must be a number or a scalar variable, and its row data are arrays.
        **kwargs
            For the PyMC variable, such as `dims`.
        """
        if not is_observed:
            raise ValueError("bg.Marginal does not take is_observed=False: use pm.gp.Latent")
        layout = self._layout or Layout.of(X, y, self.cov_func)
        data = _observations(self, layout, jitter, X, y, sigma, likelihood)
        self._observed.append(data.observe(name, **kwargs))
        self.X, self.y, self.sigma, self.likelihood, self._layout = X, y, sigma, likelihood, layout
        return self._observed[-1].variable

    def conditional(
        self,
        name: str,
        Xnew: Any,
        pred_noise: bool = False,
        given: Mapping[str, Any] | None = None,
        jitter: float | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Add f at `Xnew` given the data, or with `pred_noise` a new y, to the model in context.

        For one term of a sum of GPs, `given` is `{"gp": the sum}`. It may also hold other data to
        condition on, as "X", "y", and "sigma" or "likelihood". Under a likelihood the result has
        no gradient, so add it after sampling, for `pm.sample_posterior_predictive`.
        """
        mean, covariance = self._moments(Xnew, False, pred_noise, given, jitter)
        return TolerantNormal(name, mu=mean, cov=covariance, **kwargs)

    def predict(
        self,
        Xnew: Any,
        point: Mapping[str, Any] | None = None,
        diag: bool = False,
        pred_noise: bool = False,
        given: Mapping[str, Any] | None = None,
        jitter: float | None = None,
        model: pm.Model | None = None,
    ) -> tuple[Array, Array]:
        """The mean and covariance of `conditional` at one `point`; with `diag`, the variances."""
        moments = self._moments(Xnew, diag, pred_noise, given, jitter)
        point = point if point is not None else {}
        mean, covariance = evaluator(pm.modelcontext(model), moments, point, "point")(point)
        if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
            raise ValueError("the covariance is not positive definite at this point: raise jitter")
        return mean.copy(), covariance.copy()

    def add_loo(self, idata: xr.DataTree, *, random_seed: Seed = None) -> xr.DataTree:
        """Add leave-one-out terms to a trace from `pm.sample`, in place, and return the trace.

        `log_likelihood` gets log p(yᵢ | y₋ᵢ, θ) for each row and draw, and `posterior_predictive`
        gets draws from those same distributions, as `az.loo` and `az.plot_loo_pit` need. PyMC's own
        log likelihood is a single number for all rows, which cannot be cross-validated.
        """
        self._require_data()
        add_left_out(self._observed, idata, random_seed)
        return idata

    def _require_data(self) -> None:
        if not self._observed:
            raise ValueError(
                "this GP has no data: call marginal_likelihood first, or for a term of a sum "
                'use the sum, as in given={"gp": total}'
            )

    def _moments(
        self, Xnew: Any, diag: bool, noisy: bool, given: Mapping[str, Any] | None, jitter: Any
    ) -> tuple[Tensor, Tensor]:
        diag, noisy = check_flag("diag", diag), check_flag("pred_noise", noisy)
        data = dict(given or {})
        total = data.pop("gp", self)
        source = total if isinstance(total, Marginal) and total._observed else self
        if not data:
            source._require_data()
            data = {name: getattr(source, name) for name in ("X", "y", "sigma", "likelihood")}
        if not {"X", "y"} < set(data) <= {"X", "y", "sigma", "likelihood"}:
            raise ValueError(
                f"given takes 'X', 'y' and 'sigma' or 'likelihood' together, not {listing(data)}"
            )
        layout = source._layout or Layout.of(data["X"], data["y"], total.cov_func)
        seen = _observations(total, layout, jitter, **data)
        new, covariance = seen.schema.tensor(Xnew), layout.as_pymc(self.cov_func)

        # R&W algorithm 2.1.
        values, variances = seen.sites()
        L = pt.linalg.cholesky(seen.K + pt.diag(seen.variance + variances))
        V = pt.linalg.solve_triangular(L, covariance(seen.X, new), lower=True)
        whitened = pt.linalg.solve_triangular(L, values - seen.mean, lower=True)
        mean, added = self.mean_func(new) + whitened @ V, seen.new_noise() if noisy else 0.0
        if diag:
            return mean, pt.maximum(covariance(new, diag=True) - pt.sqr(V).sum(axis=0), 0) + added
        return mean, covariance(new) - V.T @ V + (added + seen.jitter) * pt.eye(new.shape[0])


def _observations(
    gp: Marginal,
    layout: Layout,
    jitter: float | None,
    X: Any,
    y: Any,
    sigma: Any = None,
    likelihood: Any = None,
) -> Observations:
    if likelihood is not None:
        return PropagatedObservations(gp, layout, X, y, sigma, jitter, likelihood)
    if sigma is None:
        raise TypeError("give sigma for Gaussian noise, or a likelihood such as bg.Poisson()")
    return Observations(gp, layout, X, y, sigma, jitter)
