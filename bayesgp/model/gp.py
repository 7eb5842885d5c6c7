"""The function-space view."""

from dataclasses import replace
from functools import partial
from typing import Any

from bayesgp.base.arguments import check_flag
from bayesgp.basis.base import Basis
from bayesgp.data.containers import unit_of
from bayesgp.data.outputs import has_several_outputs
from bayesgp.data.schema import Columns
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.matern import Matern52
from bayesgp.kernels.scope import Scope
from bayesgp.likelihoods.additive import Noise
from bayesgp.likelihoods.arguments import Observing
from bayesgp.likelihoods.censored import Censored
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.ordinal import implied_likelihood
from bayesgp.model.base import Model
from bayesgp.model.flat_globe import default_on_sphere, warn_of_flat_globe
from bayesgp.model.gp_mean import basis_for_linear, bind_mean
from bayesgp.model.known_slopes import as_arguments, default_for_monotone, in_title, known_slopes
from bayesgp.model.recipe import Recipe
from bayesgp.model.roles import Roles
from bayesgp.model.several_outputs import (
    kernel_of_outputs,
    noise_of_outputs,
    refuse_for_outputs,
    refuse_redundant_outputs,
    warn_of_shared_terms,
)
from bayesgp.parameters.declare import Declarations
from bayesgp.parameters.given import Hyperparameter
from bayesgp.process.mean import Mean
from bayesgp.process.outputs import Outputs
from bayesgp.process.process import Process
from bayesgp.runtime.settings import standard_settings


class GP(Model):
    """y = m(x) + g(x) + noise, with g ~ GP(0, kernel) and priors on the hyperparameters.

    Parameters
    ----------
    X : array, Series or DataFrame
        Of shape (n,) or (n, d). Numbers, dates, or text for a part that tells levels apart.
        A column that no part uses is ignored. Incomplete rows and copies are left out, with a
        warning.
    y : array, Series or DataFrame
        The measurements, of shape (n,). Several columns are several outputs, which may have gaps
        and units of their own. Each gets its own mean and noise, and the kernel is multiplied by
        `Coregion("output")`, unless it holds one already.
    kernel : Kernel, optional
        How alike g is at two inputs; by default `Matern52()`, which is on the sphere if longitudes
        and latitudes span the globe's seam or a pole, and `warped()` along a monotone column.
    mean : "constant", "linear", a basis, a number, or a Mean
        m(x). Its coefficients have a Gaussian prior and are integrated out (R&W 2.7). A basis
        gets exactly one intercept, and a number is a fixed mean. "linear" includes `Levels` of any
        text that no `Group` uses. A `Mean` of your own may have any form, and gets no intercept
        unless you add one.
    mean_scale : float, optional
        Gives each raw coefficient the prior N(0, mean_scale²). By default the prior is centred
        and scaled to the data.
    noise : hyperparameter, array, KnownNoise, GroupNoise, StudentTNoise or VaryingNoise
        The noise's standard deviation, in y's units; 0 interpolates. An array holds error bars.
    transform : None, "log", "logit" or "nonnegative"
        Model log y, or log(y / (1 − y)), in place of y. The mean, the amplitudes and the noise are
        then on that scale, while predictions of y and all densities stay in y's units.
        "nonnegative" fits y itself, and predicts 0 for a new y that would fall below it.
    likelihood : Likelihood or Censored, optional
        For y that is not f plus noise: `Poisson`, `NegativeBinomial`, `Bernoulli`, `Binomial`,
        `Gamma`, `Tweedie`, `Beta`, `Ordinal`, `Censored` or a class of your own. The mean and the
        amplitudes are then on the link's scale.
    solver : "auto", "dense", "state_space", "weight_space", "vecchia" or "inducing"
        "auto" takes the cheapest that is accurate for this kernel and these data, and prefers
        exact ones. The trace's `attrs["solver"]` says which ran.
    real_values : list of numbers, optional
        A usual code for a missing value, such as −999, is refused if it lies far from the other
        values. List here any such number that is a real measurement.
    even_months : bool
        Whether each month of X's dates counts as 30.44 days, however long it is. Monthly rows are
        then in even steps, and fit several times sooner. `auto_gp` does this for them.
    slopes : {column: values}, optional
        The measured ∂f/∂x at the same rows, with NaN where it is unknown. It is on f's scale, as
        for `predict(derivative=)`: under `transform="log"`, give dy/dx divided by y.
    slope_noise : hyperparameter, or {column: hyperparameter}
        The sd of their errors. By default each column's is estimated.
    increasing, decreasing : column name or position, or a list of them, optional
        f never falls, or never rises, along these columns within the data's range.

    Examples
    --------
    >>> model = bg.GP(x, y, bg.SE() + bg.Matern12(), mean="linear")
    >>> [variable.name for variable in model.pymc_model.free_RVs]
    ['se_amplitude', 'se_lengthscale', 'matern12_amplitude', 'matern12_lengthscale', 'noise']
    """

    @standard_settings
    def __init__(
        self,
        X: Any,
        y: Any,
        kernel: Kernel | None = None,
        *,
        mean: str | Basis | Mean | float = "constant",
        mean_scale: float | None = None,
        noise: Noise | Hyperparameter = None,
        transform: str | None = None,
        likelihood: Likelihood | Censored | None = None,
        solver: str = "auto",
        real_values: Any = None,
        even_months: bool = False,
        slopes: Any = None,
        slope_noise: Any = None,
        increasing: Columns = None,
        decreasing: Columns = None,
    ) -> None:
        given, kernel = kernel, Matern52() if kernel is None else kernel
        if not isinstance(kernel, Kernel):
            raise TypeError(f"kernel must be a kernel such as bg.SE(), not {kernel!r}")
        likelihood = implied_likelihood(y, likelihood)
        if has_several_outputs(X, y):
            refuse_for_outputs(y, mean, noise, likelihood, [slopes, increasing, decreasing])
            kernel, noise = kernel_of_outputs(kernel, X, y), noise_of_outputs(noise, likelihood)
        observing, declarations = Observing.of(likelihood, noise, transform), Declarations()
        observed, roles = observing.model, Roles(kernel, mean, noise)
        data = observing.read(X, y, partial(roles.as_used, X), real_values, slopes)
        data = data.in_even_months() if check_flag("even_months", even_months) else data
        if given is None and (on_sphere := default_on_sphere(data)):
            kernel = kernel_of_outputs(on_sphere, X, y) if has_several_outputs(X, y) else on_sphere
        elif given is None:
            kernel = default_for_monotone(data.schema, increasing, decreasing) or kernel
        roles = replace(roles, mean=basis_for_linear(mean, data, roles.in_groups(data.schema)))
        data.schema.refuse_unused_text(roles.compared(data.schema))
        modelled = observed.on_model_scale(data)
        observed.link.warn_of_unit("mean", mean, max(modelled.y.max(), 0) + 2)
        spread = roles.spread(data, observed)
        refuse_redundant_outputs(data, spread.outputs, observed)
        linear, means, spread = bind_mean(roles.mean, mean_scale, modelled, spread, declarations)
        scope = Scope.of_model(modelled, declarations, spread, linear.intercept_scale is not None)
        scope = replace(scope, keeps_origin=mean_scale is not None)
        process = Process(data.schema, kernel.bound_to(scope), linear, means, Outputs.of(spread))
        warn_of_flat_globe(process, data)
        warn_of_shared_terms(process)
        known = known_slopes(
            process, data, spread, declarations, slope_noise, increasing, decreasing
        )
        scale = "" if mean_scale is None else f", mean_scale={mean_scale:g}"
        title = f"GP({kernel!r}, mean={mean!r}{scale}{in_title(known, data)})"
        mean = mean if unit_of(mean) is None else linear.offset  # a trace stores no quantity
        arguments = {"kernel": given, "mean": mean, "mean_scale": mean_scale, "solver": solver}
        recipe = Recipe("GP", arguments | (as_arguments(known, data, slope_noise) if known else {}))
        parts = declarations, process, observing, spread, solver, recipe, known
        super().__init__(title, data, *parts)
