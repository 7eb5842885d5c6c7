"""The way back from a trace to a solver."""

import hashlib
import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import xarray as xr

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.data.schema import Data
from bayesgp.planning.choice import make_solver
from bayesgp.process.process import Process
from bayesgp.solvers.base import Solver
from bayesgp.trace.groups import process_of, thetas_in


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted trace, read back into the objects that compute with it."""

    process: Process
    data: Data
    #: The solver's name, and its settings as JSON.
    plan: tuple[str, str]
    #: The draws of theta, chain after chain.
    thetas: Array

    @classmethod
    def of(cls, idata: xr.DataTree) -> "Fit":
        process = process_of(idata)
        if "sampler" not in idata.attrs or "posterior" not in idata.children:
            raise ValueError("this needs the trace that bg.fit returned, not one derived from it")
        constant = idata["constant_data"].dataset
        y = (constant if "y" in constant else idata["observed_data"].dataset)["y"].to_numpy()
        noise_sd = constant["noise_sd"].to_numpy() if "noise_sd" in constant else None
        labels = constant.indexes["row"]
        data = Data(process.schema, constant["X"].to_numpy(), labels, labels, y, noise_sd)
        plan = idata.attrs["solver"], idata.attrs["solver_settings"]
        return cls(process, data, plan, thetas_in(process, idata, "posterior"))

    @property
    def varies(self) -> bool:
        """False for a MAP fit, and when every hyperparameter is fixed."""
        return bool((self.thetas != self.thetas[0]).any())

    @cached_property
    def solver(self) -> Solver:
        name, settings = self.plan
        solver = make_solver(name, self.process, self.data, **json.loads(settings))
        if not solver.needs_sizing:
            return solver
        # Such a solver takes seconds to prepare, and a report asks for it many times.
        digest = hashlib.sha256()
        for values in (self.data.X, self.data.y, self.data.noise_sd):
            digest.update(b"" if values is None else values.tobytes())
        return _latest(_Made((self.process, self.plan, digest.digest()), solver))

    def spaced(self, count: int) -> Array:
        """`count` evenly spaced draws of theta."""
        return self.thetas[evenly_spaced(len(self.thetas), count)]


@dataclass(frozen=True)
class _Made:
    key: Hashable
    solver: Solver = field(compare=False)


@lru_cache(maxsize=1)
def _latest(made: _Made) -> Solver:
    return made.solver
