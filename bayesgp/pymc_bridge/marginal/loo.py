"""The leave-one-out groups, for a trace that PyMC made."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from bayesgp.base.arguments import Seed, generator
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, warn
from bayesgp.likelihoods.predictive import Distribution
from bayesgp.pymc_bridge.evaluate import evaluator
from bayesgp.pymc_bridge.marginal.observations import Observed
from bayesgp.pymc_bridge.marginal.propagation import GivenPrior
from bayesgp.runtime.numpy_graph import evaluate
from bayesgp.runtime.workers import Workers


def add_left_out(variables: Sequence[Observed], idata: xr.DataTree, random_seed: Seed) -> None:
    """Add to `idata` the leave-one-out terms and draws of each of these observed variables."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("add_loo takes the trace that pm.sample returned")
    rng, posterior = generator(random_seed), idata["posterior"].to_dataset()
    coords = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    for observed in variables:
        recorded = _recorded_y(observed, idata)
        y, template = recorded.to_numpy().astype(float), recorded.expand_dims(coords)
        given_others = _given_others(observed, posterior)
        found = {"log_likelihood": given_others.log_density(y)}
        if not observed.data.why_without_draws():
            found["posterior_predictive"] = given_others.draw(rng, found["log_likelihood"].shape)
        for name, values in found.items():
            terms = template.copy(data=values.reshape(template.shape))
            _add_to_group(idata, name, terms.assign_attrs(kind="leave-one-out"))


def _add_to_group(idata: xr.DataTree, name: str, terms: xr.DataArray) -> None:
    group = idata[name].to_dataset() if name in idata.children else xr.Dataset()
    is_other_kind = terms.name in group and group[terms.name].attrs.get("kind") != "leave-one-out"
    if is_other_kind and name == "posterior_predictive":
        warn(f"replaced the draws of {terms.name!r} in {name} by leave-one-out draws")
    others = group.drop_vars([terms.name], errors="ignore")
    idata[name] = others.merge(terms.to_dataset(), join="outer")


def _recorded_y(observed: Observed, idata: xr.DataTree) -> xr.DataArray:
    """The trace's y, once the model is known to hold the data that the trace was sampled with."""
    name = observed.variable.name
    if name not in idata.children.get("observed_data", ()):
        raise ValueError(f"the trace has no observed {name!r}: it is from another model")
    recorded = dict(idata["constant_data"].items()) if "constant_data" in idata.children else {}
    recorded[name] = idata["observed_data"][name]
    data = (v for v in ancestors([observed.variable]) if isinstance(v, SharedVariable))
    now = {v.name: v.get_value() for v in data if v.name in recorded}
    now[name] = evaluate(observed.data.y)
    if changed := [key for key, value in now.items() if not np.array_equal(value, recorded[key])]:
        raise ValueError(
            f"the model's {listing(changed)} is not what this trace was sampled with: "
            "call add_loo before pm.set_data, or set the data back"
        )
    return recorded[name]


def _given_others(observed: Observed, posterior: xr.Dataset) -> Distribution:
    """The distribution of each y given the other rows, for the draws chain after chain."""
    data, names = observed.data, set(map(str, posterior))
    outputs = [*data.sites(), *data.parameters]
    at_point = evaluator(observed.model, outputs, names, "the trace's posterior")
    draws = {
        str(name): v.to_numpy() for name, v in posterior.transpose("chain", "draw", ...).items()
    }

    def at(draw: tuple[int, ...]) -> tuple[Array, Array, Array]:
        point = {name: values[draw] for name, values in draws.items()}
        values, variances, settings, mean, noise, *covariance = at_point(point)
        prior = GivenPrior(mean, noise, data.normal.upper(len(values), *covariance))
        means, spreads = prior.given_others(values, variances)
        return settings, means, np.maximum(spreads, 0)

    with Workers() as workers:
        found = workers.map(at, np.ndindex(posterior.sizes["chain"], posterior.sizes["draw"]))
        settings, means, variances = map(np.array, zip(*found, strict=True))
    if not np.isfinite(means + variances).all():
        raise ValueError("the covariance is not positive definite at some posterior draws")
    return data.predictive(settings, means, variances)
