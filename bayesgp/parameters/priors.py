"""Users' priors: what they may be, and how they are printed and stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.utils import ParameterValueError
from pymc.printing import str_for_dist
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.storable import Storable
from bayesgp.parameters.given import Hyperparameter
from bayesgp.parameters.support import POSITIVE, REAL, Support
from bayesgp.runtime.numpy_graph import NUMPY_MODE, Program, evaluate

#: The families that a trace can store. Each turns PyTensor's parameters into PyMC's arguments.
FAMILIES: dict[str, Callable[..., dict[str, Any]]] = {
    "Normal": lambda mu, sigma: {"mu": mu, "sigma": sigma},
    "LogNormal": lambda mu, sigma: {"mu": mu, "sigma": sigma},
    "HalfNormal": lambda _, sigma: {"sigma": sigma},
    "TruncatedNormal": lambda mu, sigma, a, b: {"mu": mu, "sigma": sigma, "lower": a, "upper": b},
    "StudentT": lambda nu, mu, sigma: {"nu": nu, "mu": mu, "sigma": sigma},
    "Cauchy": lambda alpha, beta: {"alpha": alpha, "beta": beta},
    "HalfCauchy": lambda beta: {"beta": beta},
    "Laplace": lambda mu, b: {"mu": mu, "b": b},
    "Gamma": lambda alpha, scale: {"alpha": alpha, "beta": 1 / scale},
    "InverseGamma": lambda alpha, beta: {"alpha": alpha, "beta": beta},
    "Exponential": lambda scale: {"lam": 1 / scale},
    "Weibull": lambda alpha, beta: {"alpha": alpha, "beta": beta},
    "Uniform": lambda lower, upper: {"lower": lower, "upper": upper},
    "Beta": lambda alpha, beta: {"alpha": alpha, "beta": beta},
}
#: An unconstrained value this far out maps onto the bound itself.
_FAR = 1e4
#: A log-normal whose parameters are under this has draws that do not overflow.
_FAR_LOG = 50.0
_RANGE_DRAWS = 1_000


@dataclass(frozen=True)
class Prior(Storable):
    """One hyperparameter's prior, as a trace stores it: `pm.<family>.dist(**arguments)`."""

    family: str
    arguments: dict[str, float]
    #: Whether the package chose it from the data, so that a fit to other rows may choose anew.
    is_default: bool

    @classmethod
    def of(cls, prior: Tensor, position: int, is_default: bool) -> "Prior | None":
        """That of entry `position`, if it is a vector; None unless its family is in `FAMILIES`."""
        if (family := _family(prior)) not in FAMILIES or (values := _parameters(prior)) is None:
            return None
        own = FAMILIES[family](*(v.flat[position if v.size > 1 else 0] for v in values))
        return cls(family, {k: float(v) for k, v in own.items() if np.isfinite(v)}, is_default)


def is_prior(given: Hyperparameter) -> bool:
    """Whether this is an unnamed distribution, as from `pm.LogNormal.dist`."""
    if not isinstance(given, pt.TensorVariable) or given.owner is None or given.name:
        return False
    return isinstance(given.owner.op, MeasurableOp)


def describe(given: Any) -> str:
    """A number or a prior as text, such as `Gamma(3, 2)`."""
    if not is_prior(given):
        return f"{given:g}" if isinstance(given, float) else str(given)
    if not isinstance(given.owner.op, RandomVariable):
        return str_for_dist(given).split("~")[-1].strip()
    family, values = _family(given), _parameters(given)
    if values is None:
        return family
    with np.errstate(divide="ignore"):  # an invalid prior is described too
        written = FAMILIES[family](*values).values() if family in FAMILIES else values
    shown = (np.array2string(v.squeeze(), formatter={"all": "{:g}".format}) for v in written)
    return f"{family}({', '.join(shown)})"


def describe_call(part: object) -> str:
    """A kernel or a mean as the call that would build it, from the attributes that it has set."""
    shown = [
        f"{key}={_argument(value)}"
        for key, value in vars(part).items()
        if key not in ("name", "given_names") and value is not None and value is not False
    ]
    return f"{type(part).__name__}({', '.join(shown)})"


def check_prior(name: str, prior: Tensor, count: int, wanted: Support | None) -> Support:
    """Refuse what cannot be the prior of `count` values, and return the hyperparameter's support.

    That is `wanted`, which is a positive one; or, if that is None, the prior's own.
    """
    if not is_prior(prior) or any(v.name and v.owner for v in ancestors([prior])):
        raise TypeError(
            f"{name} is, or depends on, a variable of another PyMC model. This model builds its "
            "own: give an unnamed distribution, such as pm.LogNormal.dist(0, 1)"
        )
    if _is_plain_log_normal(prior):  # the commonest, whose checks below would take 0.1 s
        return wanted or POSITIVE
    try:
        with np.errstate(all="ignore"):
            draw = pm.draw(prior, random_seed=0, mode=NUMPY_MODE)
    except NotImplementedError:
        raise ValueError(f"{name} needs a proper prior, not {describe(prior)}") from None
    except (ValueError, OverflowError):
        raise _invalid(name, prior) from None
    if draw.shape not in [(), (count,)] or (draw.ndim and count == 1):
        raise ValueError(f"the prior of {name} has shape {draw.shape}, for {count} value(s)")
    if rvs_in_graph(log_density := pm.logp(prior, draw, warn_rvs=False)):
        raise ValueError(f"the prior of {name} has a random parameter: give it numbers")
    if not _is_valid(prior, log_density):
        raise _invalid(name, prior)
    own = _support(prior, draw.shape) if draw.dtype.kind == "f" else None
    if wanted and (own is None or own.lower is None or own.lower < 0):
        raise ValueError(
            f"{name} needs a continuous prior on positive values, not {describe(prior)}: "
            "try pm.LogNormal.dist or pm.TruncatedNormal.dist(..., lower=0)"
        )
    if own is None:
        raise ValueError(
            f"{name} needs a continuous prior on a line or an interval, not {describe(prior)}"
        )
    return wanted or own


def _is_plain_log_normal(prior: Tensor) -> bool:
    if prior.ndim or _family(prior) != "LogNormal" or (values := _parameters(prior)) is None:
        return False
    mu, sigma = values
    return bool(abs(mu) < _FAR_LOG and 0 < sigma < _FAR_LOG)


def _is_valid(prior: Tensor, log_density: Tensor) -> bool:
    """NumPy draws under some parameters that leave no density, such as a scale of 0."""
    try:
        at_draw = evaluate(log_density)
    except ParameterValueError:
        return False
    # Rounding can put a valid prior's draw at 0 or at infinity, so one such draw proves nothing.
    return bool(np.isfinite(at_draw).all() or np.less(*central_range(prior)).all())


def _invalid(name: str, prior: Tensor) -> ValueError:
    return ValueError(
        f"the prior of {name}, {describe(prior)}, has invalid parameters: a scale or a shape must "
        "be positive and finite, and a lower bound below the upper. To fix a value, give a number"
    )


def central_range(prior: Tensor) -> Array:
    """Roughly the two ends of a prior's central 99%."""
    with np.errstate(all="ignore"):
        many = change_dist_size(prior, _RANGE_DRAWS, expand=True)
        draws = pm.draw(many, random_seed=0, mode=NUMPY_MODE)
    return np.quantile(draws, [0.005, 0.995], axis=0, method="nearest")


def _support(prior: Tensor, shape: tuple[int, ...]) -> Support | None:
    """From the transform that PyMC samples it with. None for an angle, which has no ends."""
    if (transform := _default_transform(prior.owner.op, prior)) is None:
        return REAL
    if transform.name == "circular":
        return None
    far = [pt.as_tensor(np.full(shape, sign * _FAR)) for sign in (-1, 1)]
    ends = np.array(Program([], [transform.backward(end, *prior.owner.inputs) for end in far])())
    lower, upper = (float(end) if np.isfinite(end) else None for end in (ends.min(), ends.max()))
    return Support(lower, upper)


def _family(prior: Tensor) -> str:
    return getattr(prior.owner.op, "_print_name", [type(prior.owner.op).__name__])[0]


def _parameters(prior: Tensor) -> list[Array] | None:
    """As PyTensor stores them; None if any is random."""
    stored = prior.owner.op.dist_params(prior.owner)
    if any(v.owner and isinstance(v.owner.op, MeasurableOp) for v in ancestors(stored)):
        return None
    if all(isinstance(parameter, pt.TensorConstant) for parameter in stored):
        return [parameter.data for parameter in stored]
    return [np.asarray(value) for value in Program([], stored)()]


def _argument(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_argument(v)}" for key, v in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "[" + ", ".join(map(_argument, value)) + "]"
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return f"<array of shape {value.shape}>"
    return repr(value) if isinstance(value, str) else describe(value)
