"""y, with f integrated out, as a PyMC random variable.

`pm.CustomDist` would define a class for each model, and register its density in PyMC's global
tables. The model could then never be freed, and another process would find no density for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import dist_support_point
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.tensor.random.utils import normalize_size_param

from bayesgp.base.arrays import Tensor


class Law(NamedTuple):
    """The distribution of a vector y, given some parameters."""

    #: The parameters' shapes, as in a gufunc's signature: "(n),(n,n)".
    shapes: str
    #: (y, *parameters) ↦ log p(y | parameters).
    log_density: Callable[..., Tensor]
    #: (rng, size, *parameters) ↦ the generator's next state, and a draw of y.
    draw: Callable[..., tuple[Tensor, Tensor]]


class MarginalRV(SymbolicRandomVariable):
    """The Op of a variable that follows `law`."""

    law: Law
    name, _print_name = "gp", ("GP", r"\operatorname{GP}")

    @classmethod
    def rv_op(cls, law: Law, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        """A new variable of this kind."""
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        given = [rng, normalize_size_param(size), *map(pt.as_tensor, parameters)]
        inputs = [each.type() for each in given]
        signature = f"[rng],[size],{law.shapes}->[rng],(n)"
        op = cls(inputs, list(law.draw(*inputs)), extended_signature=signature)
        op.law = law
        return op(*given)

    def rebuild_rv(self, *parameters: Tensor, **options: Any) -> Tensor:
        return self.rv_op(self.law, *parameters, **options)


class MarginalVariable(pm.Continuous):
    """`MarginalVariable(name, law, *parameters, observed=y)` adds y to the model in context."""

    rv_type, rv_op = MarginalRV, MarginalRV.rv_op

    @classmethod
    def dist(cls, law: Law, *parameters: Tensor, **options: Any) -> Tensor:
        return super().dist([law, *parameters], **options)


@_logprob.register(MarginalRV)
def _log_density(op: MarginalRV, values: Any, rng: Any, size: Any, *rest: Any, **_: Any) -> Tensor:
    return op.law.log_density(*values, *rest)


_support_point.register(MarginalRV, dist_support_point)
