"""The weight-space view."""

from dataclasses import replace
from functools import partial
from typing import Any

from bayesgp.base.arguments import check_flag
from bayesgp.basis.base import Basis
from bayesgp.basis.feature_map import FeatureMap, check_basis, check_weight_cov
from bayesgp.basis.levels import with_levels_of_text
from bayesgp.data.outputs import refuse_several_outputs
from bayesgp.likelihoods.additive import Noise
from bayesgp.likelihoods.arguments import Observing
from bayesgp.likelihoods.censored import Censored
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.ordinal import implied_likelihood
from bayesgp.model.base import Model
from bayesgp.model.recipe import Recipe
from bayesgp.model.roles import Roles
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter, in_unit
from bayesgp.process.linear_part import LinearPart
from bayesgp.process.process import Process
from bayesgp.runtime.settings import standard_settings


class LinearModel(Model):
    """y = intercept + φ(x)ᵀw + noise, with w ~ N(0, weight_scale² · weight_cov) (R&W 2.1).

    The cost is linear in the rows.

    Parameters
    ----------
    X, y, noise, transform, likelihood, real_values
        As for `GP`.
    basis : Basis, optional
        φ; without one, φ(x) = x. Except beside `Terms`, any column of text adds its `Levels`.
    weight_scale : hyperparameter
        If you give it, it applies to the raw features. If you give neither it nor `weight_cov`,
        each weight's prior follows its feature's scale, and `weight_scale` is the typical size of
        φ(x)ᵀw, in y's units. It is estimated, except that `Terms` get a wide, fixed one.
    weight_cov : array, optional
        Σp for the raw features, or its diagonal; it may be singular. Giving it fixes
        `weight_scale` at 1 unless that is given too.
    intercept : bool
        Add an intercept with a wide prior of its own. It replaces a constant feature of the
        basis, unless `weight_cov` covers that feature.

    Examples
    --------
    >>> model = bg.LinearModel([1.0, 2.0], [1.0, 2.0], weight_cov=[[1]], intercept=False, noise=1)
    >>> mean, covariance = bg.weight_posterior(bg.fit(model, "map", progressbar=False))
    >>> round(mean.item(), 4), round(covariance.item(), 4)
    (0.8333, 0.1667)
    """

    @standard_settings
    def __init__(
        self,
        X: Any,
        y: Any,
        basis: Basis | None = None,
        *,
        weight_scale: Hyperparameter = None,
        weight_cov: Any = None,
        intercept: bool = True,
        noise: Noise | Hyperparameter = None,
        transform: str | None = None,
        likelihood: Likelihood | Censored | None = None,
        real_values: Any = None,
    ) -> None:
        likelihood = implied_likelihood(y, likelihood)
        observing, declarations = Observing.of(likelihood, noise, transform), Declarations()
        refuse_several_outputs(X, y, "LinearModel")
        observed, roles = observing.model, Roles(None, check_basis(basis), noise)
        data = observing.read(X, y, partial(roles.as_used, X), real_values)
        if not (is_listed := basis is not None and basis.lists_its_effects):
            roles = replace(roles, mean=with_levels_of_text(basis, data.schema, data.X, taken=()))
        modelled = observed.on_model_scale(data)
        intercept = check_flag("intercept", intercept)
        weight_scale = check_hyperparameter("weight_scale", weight_scale)
        arguments = {"basis": basis, "weight_scale": weight_scale, "weight_cov": weight_cov}
        recipe = Recipe("LinearModel", arguments | {"intercept": intercept})
        weight_scale = in_unit("weight_scale", weight_scale, modelled.schema.target_unit)
        if weight_scale is None and weight_cov is not None:
            weight_scale = 1.0
        spread = roles.spread(data, observed)
        spread = spread.about_its_mean() if intercept else spread
        intercept_scale = default_priors.MEAN_WIDTH * spread.whole if intercept else None
        features = FeatureMap.build(
            roles.mean,
            data.schema,
            data.X,
            weight_cov=check_weight_cov(weight_cov),
            adapt=weight_scale is None,
            centred=intercept,
            drop_ones=intercept,
        )
        if weight_scale is None and is_listed:  # as in a GP's mean
            weight_scale = default_priors.MEAN_WIDTH * spread.whole * float(features.effects) ** 0.5
        scale = declarations.scalar(
            "weight_scale",
            Request(weight_scale, lambda: default_priors.amplitude(spread.whole, 1), "y"),
        )
        linear = LinearPart(spread.centre, intercept_scale, features, scale)
        process = Process(data.schema, None, linear)
        title = f"LinearModel({f'{basis!r}, ' if basis else ''}intercept={intercept})"
        super().__init__(title, data, declarations, process, observing, spread, "auto", recipe)
