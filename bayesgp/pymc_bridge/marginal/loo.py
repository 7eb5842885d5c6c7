"""The leave-one-out groups, for a trace that PyMC made."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from bayesgp.base.arguments import Seed, generator
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, warn
from bayesgp.likelihoods.predictive import Normal
from bayesgp.pymc_bridge.marginal.evaluate import evaluator
from bayesgp.pymc_bridge.marginal.observations import Observed
from bayesgp.runtime.numpy_graph import evaluate
from bayesgp.runtime.workers import Workers


def add_left_out(variables: Sequence[Observed], idata: xr.DataTree, random_seed: Seed) -> None:
    """Add to `idata` the leave-one-out terms and draws of each of these observed variables."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("add_loo takes the trace that pm.sample returned")
    rng, posterior = generator(random_seed), idata["posterior"].to_dataset()
    coords = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    for observed in variables:
        y = _recorded_y(observed, idata)
        errors, sds = _errors(observed, posterior)
        left_out = Normal(y.to_numpy() - errors, sds)
        for name, values in [
            ("log_likelihood", left_out.log_density(y.to_numpy())),
            ("posterior_predictive", left_out.draw(rng, errors.shape)),
        ]:
            group = idata[name].to_dataset() if name in idata.children else xr.Dataset()
            is_other_kind = y.name in group and group[y.name].attrs.get("kind") != "leave-one-out"
            if is_other_kind and name == "posterior_predictive":
                warn(f"replaced the draws of {y.name!r} in {name} by leave-one-out draws")
            terms = y.expand_dims(coords).copy(data=values).assign_attrs(kind="leave-one-out")
            others = group.drop_vars([y.name], errors="ignore")
            idata[name] = others.merge(terms.to_dataset(), join="outer")


def _recorded_y(observed: Observed, idata: xr.DataTree) -> xr.DataArray:
    """The trace's y, once the model is known to hold the data that the trace was sampled with."""
    name = observed.variable.name
    if name not in idata.children.get("observed_data", ()):
        raise ValueError(f"the trace has no observed {name!r}: it is from another model")
    recorded = dict(idata["constant_data"].items()) if "constant_data" in idata.children else {}
    recorded[name] = idata["observed_data"][name]
    data = (v for v in ancestors([observed.variable]) if isinstance(v, SharedVariable))
    now = {v.name: v.get_value() for v in data if v.name in recorded} | {name: evaluate(observed.y)}
    if changed := [key for key, value in now.items() if not np.array_equal(value, recorded[key])]:
        raise ValueError(
            f"the model's {listing(changed)} is not what this trace was sampled with: "
            "call add_loo before pm.set_data, or set the data back"
        )
    return recorded[name]


def _errors(observed: Observed, posterior: xr.Dataset) -> Array:
    """The left-out errors and their sds, each of shape (chain, draw, row)."""
    outputs = [observed.y - observed.mean, *observed.arguments]
    at_point = evaluator(observed.model, outputs, set(map(str, posterior)), "the trace's posterior")
    draws = {
        str(name): v.to_numpy() for name, v in posterior.transpose("chain", "draw", ...).items()
    }
    shape = posterior.sizes["chain"], posterior.sizes["draw"]

    def at(draw: tuple[int, ...]) -> tuple[Array, Array]:
        return observed.density.left_out(*at_point({name: v[draw] for name, v in draws.items()}))

    with Workers() as workers:
        results = np.stack(list(workers.map(at, np.ndindex(shape))), axis=1)
    if not np.isfinite(results).all():
        raise ValueError("the covariance is not positive definite at some posterior draws")
    return results.reshape(2, *shape, -1)
