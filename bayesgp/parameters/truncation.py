"""Restricts a prior to an interval.

`pm.Truncated` takes no mixture, needs a distribution function that some families lack, and starts
a sampler on the bound itself if the prior is centred there. So it serves only for narrow slices.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size
from pymc.distributions.transforms import Interval, _default_transform
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import _logprob
from scipy.integrate import quad_vec

from bayesgp.base.arrays import Array, Tensor
from bayesgp.runtime.numpy_graph import NUMPY_MODE, Program, constant_values, evaluate

#: If the bounds keep this much of a prior, so many draws all miss them once in 10¹⁴ times.
_LEAST_MASS, _TRIALS = 0.4, 64
_FEW_DRAWS = 21


def truncated(prior: Tensor, lower: Any, upper: Any) -> Tensor:
    """`prior`, given that its value is between the bounds, which may be infinite."""
    op, lower, upper = prior.owner.op, np.float64(lower), np.float64(upper)
    low, high = _as_pymc_bound(lower), _as_pymc_bound(upper)
    if isinstance(op, pm.Uniform):
        return pm.Uniform.dist(low, high)
    if isinstance(op, pm.Normal | pm.TruncatedNormal):
        return pm.TruncatedNormal.dist(*op.dist_params(prior.owner)[:2], lower=low, upper=high)
    mass = mass_below(prior, upper) - mass_below(prior, lower)
    if np.any(mass < _LEAST_MASS):
        return pm.Truncated.dist(prior, low, high)
    return _ByRejection.of(prior, [np.log(mass), lower, upper], prior.shape)


def untruncated(prior: Tensor) -> tuple[Tensor, Array, Array]:
    """The prior that this one restricts, and its bounds. Any other prior has infinite bounds."""
    op, inputs = prior.owner.op, prior.owner.inputs
    if not isinstance(op, TruncatedRV | _ByRejection):
        return prior, np.array(-np.inf), np.array(np.inf)
    lower, upper = constant_values(inputs[-2:])
    if isinstance(op, _ByRejection):
        return op.base, lower, upper
    return op.base_rv_op.make_node(*inputs[:-2]).default_output(), lower, upper


def mass_below(prior: Tensor, bound: Any) -> Array:
    """The probability of a value below the bound, for each entry."""
    if np.isinf(bound).all():
        return np.heaviside(bound, 0)
    try:
        return np.exp(evaluate(pm.logcdf(prior, bound)))
    except NotImplementedError:
        density = Program([gap := pt.dscalar()], [pt.exp(pm.logp(prior, bound + gap))])
    # A few draws show the quadrature where the mass is, and on what scale.
    gaps = (_few_draws(prior) - bound).ravel()
    scale = gaps.std()

    def integrand(u: float) -> Array:
        return scale * density(np.array(scale * u))[0]

    return quad_vec(integrand, -np.inf, 0, points=gaps[gaps < 0] / scale)[0]


def _as_pymc_bound(bound: Any) -> Any:
    return None if np.isinf(bound).all() else bound


def _few_draws(prior: Tensor) -> Array:
    return pm.draw(prior, _FEW_DRAWS, random_seed=0, mode=NUMPY_MODE)


class _ByRejection(SymbolicRandomVariable):
    """The first of some trial draws that is within bounds.

    Its inputs are the trials, the log of the mass within the bounds, and the two bounds.
    """

    base: Tensor
    extended_signature = "(t),(),(),()->()"
    _print_name = ("Truncated", r"\operatorname{Truncated}")

    @classmethod
    def of(cls, base: Tensor, constants: list[Any], shape: Any) -> Tensor:
        given = [change_dist_size(base, (_TRIALS, *shape)), *map(pt.as_tensor, constants)]
        trials, _, lower, upper = inputs = [each.type() for each in given]
        first = pt.argmax((lower < trials) & (trials < upper), axis=0, keepdims=True)
        op = cls(inputs, [pt.take_along_axis(trials, first, axis=0)[0]])
        op.base = base
        return op(*given)


@_change_dist_size.register(_ByRejection)
def _resized(op: _ByRejection, prior: Tensor, new_size: Any, expand: bool) -> Tensor:
    shape = (*new_size, *prior.shape) if expand else new_size
    return op.of(op.base, prior.owner.inputs[1:], shape)


@_logprob.register(_ByRejection)
def _log_density(op: _ByRejection, values: Any, *inputs: Tensor, **_: Any) -> Tensor:
    [value], (_trials, log_mass, lower, upper) = values, inputs
    is_inside = (lower <= value) & (value <= upper)
    return pt.switch(is_inside, pm.logp(op.base, value) - log_mass, -np.inf)


@_default_transform.register(_ByRejection)
def _transform(op: _ByRejection, prior: Tensor) -> Interval:
    return Interval(*map(_as_pymc_bound, untruncated(prior)[1:]))


@_support_point.register(_ByRejection)
def _start(op: _ByRejection, prior: Tensor, *inputs: Tensor) -> Tensor:
    return pt.as_tensor(np.median(_few_draws(prior), axis=0))
