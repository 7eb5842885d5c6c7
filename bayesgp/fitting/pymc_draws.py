"""Reads the draws of `pm.sample`, once they are known to be those of the model at hand."""

from typing import NamedTuple, Self

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import is_transformed_name
from pytensor.graph import graph_replace

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.errors import listing
from bayesgp.model.pymc_form import CHECKSUM, PyMCForm
from bayesgp.parameters.vector import ParameterVector
from bayesgp.planning.accuracy import measured_draws
from bayesgp.pymc_bridge.evaluate import evaluator
from bayesgp.trace.groups import FORMAT_KEY, thetas_in
from bayesgp.trace.labels import SAMPLE_DIMS, draws_in, paired_draws

#: Log densities that agree this closely at each draw describe the same posterior.
_SAME_DENSITY = 0.01
#: Statistics of the steps that PyMC can run in turn with NUTS, which then sees a draw half made.
_OF_OTHER_STEPS = {"accepted", "nstep_in"}
_DATA_GROUPS = ("observed_data", "constant_data")


class PyMCDraws(NamedTuple):
    """What `pm.sample` found. Chains and draws are numbered anew, from 0."""

    #: Of shape (chain, draw, entry).
    thetas: Array
    #: The sampler's statistics, each of shape (chain, draw).
    stats: dict[str, Array]
    #: The draws of what the user added to the model, and any data that came with it.
    added: xr.Dataset
    added_data: xr.Dataset

    @classmethod
    def of(cls, trace: xr.DataTree, form: PyMCForm, vector: ParameterVector) -> Self:
        """Read the trace, or raise an error that says how it differs from this model's."""
        if not isinstance(trace, xr.DataTree):
            raise TypeError(f"from_pymc takes the trace of pm.sample, not {type(trace).__name__}")
        if FORMAT_KEY in trace.attrs:
            raise ValueError("this trace is bayesgp's own already, and so needs no from_pymc")
        draws, stats = draws_in(trace, "posterior"), xr.Dataset()
        if "sample_stats" in trace.children:
            draws, stats = paired_draws(trace, "posterior", "sample_stats")
        draws = draws.transpose(*SAMPLE_DIMS, ...).drop_vars(SAMPLE_DIMS, errors="ignore")
        _refuse_other_variables(draws, form.model)
        data = _data_in(trace, form)
        shape = draws.sizes["chain"], draws.sizes["draw"], vector.size
        if not np.isfinite(thetas := thetas_in(vector, draws).reshape(shape)).all():
            raise ValueError("some draws are missing, as after Ctrl-C: select those that are whole")
        by_draw = {
            "lp" if name == "logp" else str(name): values.transpose(*SAMPLE_DIMS).to_numpy()
            for name, values in stats.items()
            if set(values.dims) == set(SAMPLE_DIMS) and values.dtype.kind in "biuf"
        }
        is_one_step = _OF_OTHER_STEPS.isdisjoint(stats) and not form.model.discrete_value_vars
        if "lp" in by_draw and is_one_step:
            _refuse_other_density(draws, by_draw["lp"], form)
        added = [name for name in form.additions.names if name in draws]
        return cls(thetas, by_draw, draws[added], data)


def _another_model(difference: str) -> ValueError:
    return ValueError(
        f"these draws are of another model: {difference}. Give from_pymc the model whose "
        "pymc_model you sampled"
    )


def _refuse_other_variables(draws: xr.Dataset, model: pm.Model) -> None:
    if absent := [rv.name for rv in model.free_RVs if rv.name not in draws]:
        raise _another_model(f"they lack {listing(absent)}, unless var_names left that out")
    names = (name for name in map(str, draws) if not is_transformed_name(name))
    if unknown := [name for name in names if name not in model.named_vars]:
        raise _another_model(f"they have {listing(unknown)}, which this one lacks")


def _data_in(trace: xr.DataTree, form: PyMCForm) -> xr.Dataset:
    """The data that the user added, once the rest are known to be this model's."""
    groups = (trace[name].to_dataset() for name in _DATA_GROUPS if name in trace.children)
    data, checksum = xr.merge(groups, combine_attrs="drop"), form.model[CHECKSUM].get_value()
    if "observed_data" in trace.children and not np.array_equal(
        data.get("y", ()), form.marginal.data.y
    ):
        raise _another_model("its y has other values")
    if np.any(data.get(CHECKSUM, checksum) != checksum):
        raise _another_model("the inputs, the kernel, a prior or some other part differs")
    return data.drop_vars(["y", CHECKSUM], errors="ignore")


def _refuse_other_density(draws: xr.Dataset, lp: Array, form: PyMCForm) -> None:
    """A potential that only one side has leaves no sign in the trace but its log density."""
    model, names = form.model, [rv.name for rv in form.model.free_RVs]
    unconstrained = {
        model.rvs_to_values[rv]: transform.forward(rv, *rv.owner.inputs) if transform else rv
        for rv, transform in ((rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs)
    }
    at_point = evaluator(model, [graph_replace(model.logp(), unconstrained)], names, "the trace")
    for position in evenly_spaced(lp.size, measured_draws(form.marginal.solver)):
        draw = np.unravel_index(position, lp.shape)
        [found] = at_point({name: draws[name].to_numpy()[draw] for name in names})
        if not abs(found - lp[draw]) < _SAME_DENSITY:
            raise _another_model(
                f"one has the log density {lp[draw]:.2f}, and under this model {found:.2f}, so "
                "a potential or some other part differs"
            )
