"""The function-space view."""

from functools import partial
from typing import Any

import numpy as np

from bayesgp.base.arguments import check_choice, check_positive, is_number
from bayesgp.base.arrays import Array
from bayesgp.basis.base import Basis
from bayesgp.basis.feature_map import FeatureMap
from bayesgp.basis.standard import Identity
from bayesgp.data.schema import Data, Schema
from bayesgp.kernels.base import Kernel, Scope
from bayesgp.kernels.dot_product import Group
from bayesgp.kernels.matern import Matern52
from bayesgp.likelihoods.noise import Noise, data_and_noise
from bayesgp.model.base import Model
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Declarations, Hyperparameter
from bayesgp.process.mean import LinearPart


class GP(Model):
    """y = m(x) + g(x) + noise, with g ~ GP(0, kernel) and priors on the hyperparameters.

    Parameters
    ----------
    X : array (n,) or (n, d), Series or DataFrame
        Numbers, dates, or text for a `Group`. Incomplete rows are left out, with a warning.
    y : array (n,) or (n, 1)
    kernel : Kernel, default Matern52()
    mean : "constant", "linear", a basis, or a number
        m(x). Its coefficients have a Gaussian prior and are integrated out (R&W 2.7). A basis
        gets exactly one intercept, and a number is a fixed mean.
    mean_scale : float, optional
        Gives each raw coefficient the prior N(0, mean_scale²). By default the prior is centred
        and scaled to the data.
    noise : hyperparameter, array, KnownNoise, StudentTNoise or VaryingNoise
        The noise's standard deviation, in y's units; 0 interpolates. An array holds error bars.
    solver : "auto", "dense", "state_space", "weight_space" or "vecchia"
        "auto" takes the cheapest that is accurate for this kernel and these data, and prefers
        exact ones. The trace's `attrs["solver"]` says which ran.

    Examples
    --------
    >>> model = bg.GP(x, y, bg.SE() + bg.Matern12(), mean="linear")
    >>> [variable.name for variable in model.pymc_model.free_RVs]
    ['se_amplitude', 'se_lengthscale', 'matern12_amplitude', 'matern12_lengthscale', 'noise']
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        kernel: Kernel | None = None,
        *,
        mean: str | Basis | float = "constant",
        mean_scale: float | None = None,
        noise: Noise | Hyperparameter = None,
        solver: str = "auto",
    ) -> None:
        kernel = Matern52() if kernel is None else kernel
        if not isinstance(kernel, Kernel):
            raise TypeError(f"kernel must be a kernel such as bg.SE(), not {kernel!r}")
        coded = partial(_coded_columns, kernel, mean, noise)
        (data, noise), declarations = data_and_noise(X, y, noise, coded), Declarations()
        data.schema.refuse_unused_text(kernel._grouped(data.schema))
        typical_y = noise._typical(data)
        linear = _mean_function(data, typical_y, mean, mean_scale)
        level = linear.offset if linear.intercept_scale is None else float(typical_y.mean())
        spread = partial(default_priors.spread, typical_y, level)
        scope = Scope(
            data.schema,
            declarations,
            data.X,
            scale=spread,
            has_intercept=linear.intercept_scale is not None,
        )
        scale = "" if mean_scale is None else f", mean_scale={mean_scale:g}"
        title = f"GP({kernel!r}, mean={mean!r}{scale})"
        super().__init__(
            title, data, declarations, kernel._bind(scope), linear, noise, spread, solver
        )


def _coded_columns(kernel: Kernel, mean: Any, noise: Any, schema: Schema) -> set[int]:
    """Those that a Group compares, no other kernel measures, and the mean and noise do not name."""
    if not (grouped := kernel._grouped(schema)):
        return grouped
    others = [*(mean._parts() if isinstance(mean, Basis) else ()), noise]
    choices = [leaf.on for leaf in kernel._leaves() if not isinstance(leaf, Group)]
    choices += [other.on for other in others if getattr(other, "on", None) is not None]
    return grouped.difference(*map(schema.positions, choices))


def _mean_function(data: Data, y: Array, mean: Any, mean_scale: float | None) -> LinearPart:
    if is_number(mean):
        if mean_scale is not None or not np.isfinite(mean):
            raise ValueError("a fixed mean is a finite number, and takes no mean_scale")
        return LinearPart(offset=float(mean))
    if not isinstance(mean, Basis):
        check_choice("mean, unless it is a basis or a number,", mean, ["constant", "linear"])

    adapt = mean_scale is None
    offset = float(y.mean()) if adapt else 0.0
    if adapt:
        scale = default_priors.MEAN_WIDTH * default_priors.spread(y, offset)
    else:
        scale = check_positive("mean_scale", mean_scale)
    if mean == "constant":
        return LinearPart(offset, scale)
    features = FeatureMap.build(
        Identity() if mean == "linear" else mean,
        data.schema,
        data.X,
        weight_cov=None,
        adapt=adapt,
        centred=adapt,
        drop_ones=True,
    )
    return LinearPart(offset, scale, features, scale * features.width**0.5 if adapt else scale)
