"""Users' priors: what they may be, and how they are printed and stored."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.utils import ParameterValueError
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.traversal import ancestors

from bayesgp.base.arrays import Array, Tensor
from bayesgp.parameters.families import FAMILIES, JointPrior, Prior
from bayesgp.parameters.given import Hyperparameter
from bayesgp.parameters.support import Support
from bayesgp.parameters.truncation import mass_below, truncated, untruncated
from bayesgp.runtime.numpy_graph import NUMPY_MODE, Program, constant_values, evaluate

#: An unconstrained value this far out maps onto the bound itself.
_FAR = 1e4
#: A positive hyperparameter's prior may have this much of its mass below 0: a half, and rounding.
_MOST_CUT_OFF = 0.501
_RANGE_DRAWS, _TRIAL_DRAWS = 1_000, 20


def stored_prior(prior: Tensor, position: int = 0) -> Prior | None:
    """The storable form of a prior, or of a vector's entry; None unless `FAMILIES` describes it."""
    base, lower, upper = untruncated(prior)
    if (family := _family(base)) not in FAMILIES or (values := _parameters(base)) is None:
        return None
    with np.errstate(divide="ignore"):  # an invalid prior is refused elsewhere, by name
        own = FAMILIES[family](*values)
    if base is not prior:
        family, own = f"Truncated{family}", own | {"lower": lower, "upper": upper}
    entries = ((name, float(v.flat[position if v.size > 1 else 0])) for name, v in own.items())
    absent = [("lower", -np.inf), ("upper", np.inf)] if family.startswith("Truncated") else []
    arguments = dict(entry for entry in entries if entry not in absent)
    is_finite = np.isfinite(list(arguments.values())).all()
    return Prior(family, arguments, is_default=False) if is_finite else None


def is_prior(given: Hyperparameter) -> bool:
    """Whether this is an unnamed distribution, as from `pm.LogNormal.dist`."""
    if not isinstance(given, pt.TensorVariable) or given.owner is None or given.name:
        return False
    return isinstance(given.owner.op, MeasurableOp)


def describe(given: Any) -> str:
    """A number or a prior as text, such as `Gamma(3, 2)`."""
    if not is_prior(given):
        return f"{given:g}" if isinstance(given, float) else str(given)
    base, *bounds = untruncated(given)
    if base is not given:
        return f"Truncated{describe(base)[:-1]}, {', '.join(map(_in_figures, bounds))})"
    family, values = _family(given), _parameters(given)
    if values is None:  # it is made of other distributions, as a mixture is
        parts = given.owner.op.dist_params(given.owner)
        shown = [describe(p) if rvs_in_graph(p) else _in_figures(evaluate(p)) for p in parts]
        return f"{family}({', '.join(shown)})"
    with np.errstate(divide="ignore"):  # an invalid prior is described too
        written = FAMILIES[family](*values).values() if family in FAMILIES else values
    return f"{family}({', '.join(map(_in_figures, written))})"


def _in_figures(values: Array) -> str:
    return np.array2string(values.squeeze(), formatter={"all": "{:g}".format})


def describe_call(part: object) -> str:
    """A kernel or a mean as the call that would build it, from the attributes that it has set."""
    shown = [
        f"{key}={describe_argument(value)}"
        for key, value in vars(part).items()
        if key not in ("name", "given_names") and value is not None and value is not False
    ]
    return f"{type(part).__name__}({', '.join(shown)})"


def checked_prior(
    name: str, prior: Tensor, count: int, wanted: Support | None
) -> tuple[Tensor, Support]:
    """The prior of `count` values as it is to be sampled, and the hyperparameter's support.

    That support is `wanted`, which is positive or an interval, and cuts the prior off; or, if
    `wanted` is None, the prior's own.
    """
    if not is_prior(prior) or any(v.name and v.owner for v in ancestors([prior])):
        raise TypeError(
            f"{name} is an expression, or depends on a variable of another PyMC model. This model "
            "builds its own: give one unnamed distribution, such as pm.LogNormal.dist(0, 1)"
        )
    own = _plain_support(prior)  # the checks below build graphs, which takes 0.1 s
    if own and (not wanted or (wanted.is_positive and own.lower is not None and own.lower >= 0)):
        return prior, wanted or own
    shape, (base, lower, upper) = _checked_shape(name, prior, count), untruncated(prior)
    known = _transforms_ends(base, shape)
    natural = (0, 1) if _family(base) == "LogitNormal" else known  # PyMC gives that no transform
    lower, upper = np.maximum(lower, natural[0]), np.minimum(upper, natural[1])
    if wanted and not wanted.is_positive:
        lower, upper = np.clip(np.broadcast_arrays(lower, upper), wanted.lower, wanted.upper)
        if (lower >= upper).any():
            raise ValueError(
                f"{name} lies between {wanted.lower:g} and {wanted.upper:g}, and its prior, "
                f"{describe(prior)}, does not"
            )
    elif wanted and (lower < 0).any():
        if (mass_below(prior, np.float64(0)) > _MOST_CUT_OFF).any():
            raise ValueError(
                f"{name} is positive, but most of its prior, {describe(prior)}, is below 0. If "
                "that is the prior of its log, use pm.LogNormal.dist"
            )
        lower = np.maximum(lower, 0)
    if np.any((lower != known[0]) | (upper != known[1])):
        prior = truncated(base, *map(_shared, (lower, upper)))
    return prior, wanted or _between([lower.min(), upper.max()])


def _shared(bounds: Array) -> Array:
    """One number, if every entry has the same bound."""
    return bounds.max() if bounds.min() == bounds.max() else bounds


def _checked_shape(name: str, prior: Tensor, count: int) -> tuple[int, ...]:
    """The prior's shape, once it is known to be proper, valid and continuous."""
    try:
        with np.errstate(all="ignore"):
            draw = pm.draw(prior, random_seed=0, mode=NUMPY_MODE)
        log_density = pm.logp(prior, draw, warn_rvs=False)
    except NotImplementedError:
        raise ValueError(
            f"{name} needs a proper prior whose density PyMC knows, not {describe(prior)}"
        ) from None
    except (ValueError, OverflowError):
        raise _invalid(name, prior) from None
    if draw.shape not in [(), (count,)] or (draw.ndim and count == 1):
        raise ValueError(f"the prior of {name} has shape {draw.shape}, for {count} value(s)")
    if rvs_in_graph(log_density):
        raise ValueError(f"the prior of {name} has a random parameter: give it numbers")
    if not _is_valid(prior, log_density):
        raise _invalid(name, prior)
    is_joint, has_atoms = prior.owner.op.ndim_supp > 0, _family(prior) == "Censored"
    if draw.dtype.kind != "f" or is_joint or has_atoms or _family(prior) == "VonMises":
        raise ValueError(
            f"{name} needs a continuous prior on a line or an interval, for each value by itself, "
            f"not {describe(prior)}: try pm.LogNormal.dist"
        )
    return draw.shape


def _plain_support(prior: Tensor) -> Support | None:
    """The support of a prior that its family's programs show to be valid; otherwise None."""
    with np.errstate(all="ignore"):
        if prior.ndim or not ((stored := stored_prior(prior)) and stored.has_transform):
            return None
        try:
            density = JointPrior([stored])
            draws = density.draw(_TRIAL_DRAWS, np.random.default_rng(0))
            log_densities = density.terms(density.unconstrain(draws)).log_densities
            ends = density.terms(np.array([[-_FAR], [_FAR]])).values
        except (ValueError, OverflowError, ParameterValueError):
            return None
    return _between(ends) if np.isfinite(log_densities).all() else None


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


def _transforms_ends(prior: Tensor, shape: tuple[int, ...]) -> Array:
    """The lowest and highest values that PyMC's transform of this prior can reach."""
    if (transform := _default_transform(prior.owner.op, prior)) is None:
        return np.array([-np.inf, np.inf])
    far = [pt.as_tensor(np.full(shape, sign * _FAR)) for sign in (-1, 1)]
    ends = Program([], [transform.backward(end, *prior.owner.inputs) for end in far])()
    return np.sort(ends, axis=0)


def _between(ends: Array | list[Array]) -> Support:
    ends = np.array(ends)
    lower, upper = (float(end) if np.isfinite(end) else None for end in (ends.min(), ends.max()))
    return Support(lower, upper)


def _family(prior: Tensor) -> str:
    return getattr(prior.owner.op, "_print_name", [type(prior.owner.op).__name__])[0]


def _parameters(prior: Tensor) -> list[Array] | None:
    """As PyTensor stores them; None if any is random."""
    stored = prior.owner.op.dist_params(prior.owner)
    if any(v.owner and isinstance(v.owner.op, MeasurableOp) for v in ancestors(stored)):
        return None
    return constant_values(stored)


def describe_argument(value: Any) -> str:
    """Anything that a part's constructor takes, as text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {describe_argument(v)}" for key, v in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "[" + ", ".join(map(describe_argument, value)) + "]"
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return f"<array of shape {value.shape}>"
    return repr(value) if isinstance(value, str) else describe(value)
