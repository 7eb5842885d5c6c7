"""A fitted trace, read back into the objects that compute with it."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.data.schema import Data
from bayesgp.data.series import Series
from bayesgp.inference.budget import Budget
from bayesgp.inference.exact_draws import MANY_DRAWS
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.model.recipe import Recipe
from bayesgp.model.structure import Structure
from bayesgp.parameters.vector import ParameterVector
from bayesgp.process.process import Process
from bayesgp.runtime.memory import Store
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import PosteriorOfF, Solver
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.registry import solver_classes
from bayesgp.trace.corrected import Corrected
from bayesgp.trace.description import structure_of
from bayesgp.trace.distinct import Compute, for_each_distinct
from bayesgp.trace.groups import data_in, pointwise_rows, thetas_in
from bayesgp.trace.labels import draws_in, group_in, in_order, paired_draws
from bayesgp.trace.run import RunInfo

_LIGHT_BATCHES = 5
#: Where f is corrected: the exact draws and the strata at each of many θ, and the strata at one.
_FEW_EXACT_DRAWS, _FEW_STRATA, _MANY_STRATA = 128, 4, 100
#: Beyond this many functions, so many share each θ.
_LEAST_DISTINCT, _SHARING = 100, 10
#: The number of evaluations in the budget, times this, is the number of joint draws in it.
_JOINT_DRAW_SHARE = 1 / 15


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior of θ and f. It offers all that predictions, draws and checks ask for."""

    idata: xr.DataTree
    structure: Structure
    data: Data
    run: RunInfo
    #: The draws of θ, chain after chain, with shape (draws, entries). If the trace keeps latent
    #: values at only some of its draws, these are those draws.
    thetas: Array

    @classmethod
    def of(cls, idata: xr.DataTree) -> "Posterior":
        """Read the trace as it is now. This is cheap: the solver is made only when it is used."""
        structure = structure_of(idata)
        if "sampler" not in idata.attrs or "posterior" not in idata.children:
            raise ValueError("this needs the trace that bg.fit returned, not one derived from it")
        draws = draws_in(idata, "posterior")
        if "latent" in idata.children:
            draws = xr.merge(
                paired_draws(idata, "posterior", "latent"), compat="override", join="exact"
            )
        thetas = thetas_in(structure.parameters, draws)
        return cls(
            idata, structure, data_in(idata, structure), RunInfo.from_attrs(idata.attrs), thetas
        )

    @property
    def process(self) -> Process:
        """The prior of f."""
        return self.structure.process

    @property
    def parameters(self) -> ParameterVector:
        """The layout of θ."""
        return self.structure.parameters

    @property
    def sampled(self) -> ParameterVector:
        """The layout of the part of θ that the groups `posterior` and `prior` hold."""
        is_apart = "latent" in self.idata.children
        return self.parameters.without_latent if is_apart else self.parameters

    @property
    def varies(self) -> bool:
        """Whether the draws differ. They do not for a MAP fit, or if every parameter is fixed."""
        return bool((self.thetas != self.thetas[0]).any())

    @cached_property
    def seen_levels(self) -> dict[int, Array]:
        """For each column of text, the codes of the levels that some training row has."""
        columns = enumerate(self.data.schema.columns)
        return {k: np.unique(self.data.X[:, k]) for k, column in columns if column.is_text}

    @property
    def is_chosen(self) -> bool:
        """Whether `auto_gp` chose the model."""
        return Recipe.builder_in(self.idata.attrs.get("recipe")) == "auto_gp"

    @property
    def recipe(self) -> Recipe:
        """How to build the model again, on other rows."""
        self.run.additions.refuse("a refit")
        if "recipe" not in self.idata.attrs:
            raise ValueError(
                "this needs to refit the model, and the trace lacks its priors: it is of format "
                "1, or has a prior that a file cannot hold. Build the model again"
            )
        return Recipe.from_json(self.idata.attrs["recipe"])

    def series(self, purpose: str) -> Series:
        """The rows as a series, or an error that says what `purpose` lacks."""
        return Series.of(self.data, self.process.stream_columns, purpose)

    def left_out(self) -> xr.DataTree:
        """The groups that ArviZ's leave-one-out functions read, with draws and rows paired."""
        if "log_likelihood" not in self.idata.children:
            raise ValueError("this trace has no leave-one-out terms: fit with predictive=True")
        names = [n for n in ("log_likelihood", "posterior_predictive") if n in self.idata.children]
        posterior, *pointwise = paired_draws(self.idata, "posterior", *names)
        labels = self.data.labels[pointwise_rows(len(self.data.y))]
        groups = dict(zip(names, pointwise, strict=True))
        groups["observed_data"] = group_in(self.idata, "observed_data")
        groups = {name: in_order(group, "row", labels) for name, group in groups.items()}
        return xr.DataTree.from_dict({"posterior": posterior} | groups)

    def detached(self) -> "Posterior":
        """This posterior, on its own copy of just the groups that predictions read."""
        names = ["posterior", "latent", "constant_data", "observed_data"]
        held = {name: group_in(self.idata, name) for name in names if name in self.idata.children}
        idata = xr.DataTree.from_dict({name: part.copy(deep=True) for name, part in held.items()})
        idata.attrs = dict(self.idata.attrs)
        return Posterior.of(idata)

    @property
    def typical(self) -> Array:
        """The draw of θ nearest to the medians, which themselves may lie between two modes."""
        points = self.parameters.unconstrain(self.thetas)
        gaps = (points - np.median(points, axis=0)) / (points.std(axis=0) + 1e-12)
        return self.thetas[np.vecdot(gaps, gaps).argmin()]

    def spaced(self, count: int) -> Array:
        """`count` evenly spaced draws of θ."""
        return self.thetas[evenly_spaced(len(self.thetas), count)]

    @property
    def marginal(self) -> MarginalLikelihood:
        """The solver that the fit used, with the likelihood of its data."""
        return self._conditioned.marginal

    def workers(self, cores: int | None = None) -> Workers:
        """This many threads; by default, as many as the solver's memory allows."""
        return Workers(cores, task_bytes=self.marginal.solver.task_bytes)

    @property
    def is_corrected(self) -> bool:
        """Whether f's posterior comes from exact draws of f, and not from EP's Gaussian."""
        return bool(self.run.ep_error and self.run.ep_error.is_corrected)

    @property
    def strata(self) -> int:
        """How many Gaussians it takes to describe f at one row, for each draw of θ."""
        return 1 if not self.is_corrected else _FEW_STRATA if self.varies else _MANY_STRATA

    def for_functions(self, count: int, at_own_rows: bool = False) -> Array:
        """θ for each of `count` functions. Some share θ, where that costs much and matters little.

        Exact draws of f are dear to start, and at the training rows f hardly depends on θ.
        """
        distinct = _LEAST_DISTINCT if self.is_corrected else count
        if at_own_rows:
            distinct = Budget(self.marginal.solver.seconds).share(_JOINT_DRAW_SHARE, distinct)
        distinct = min(max(distinct, count // _SHARING), count)
        return self.spaced(distinct)[evenly_spaced(distinct, count)]

    def condition(self, thetas: Array) -> PosteriorOfF:
        """The posterior of f at each row of `thetas`, or at its one row if f `is_corrected`.

        A recent batch is reused.
        """
        make: Callable[[], PosteriorOfF]
        key, make = thetas, partial(self.marginal.condition, thetas)
        if self.is_corrected:
            # The seed is the draw's position, so that answers repeat, in any units.
            [theta], count = thetas, _FEW_EXACT_DRAWS if self.varies else MANY_DRAWS
            seed = (self.thetas == theta).all(axis=1).argmax()
            key, rng = np.append(theta, [seed, count]), np.random.default_rng(seed)
            make = partial(Corrected, self._conditioned.exact, theta, count, rng)
        store = self._conditioned.factorisations
        if (conditional := store.get(key)) is None:
            store.put(key, conditional := make(), conditional.nbytes)
        return conditional

    def for_each_distinct[T](
        self,
        thetas: Array,
        compute: Compute[PosteriorOfF, T],
        workers: Workers,
        is_light: bool = False,
    ) -> Iterator[T]:
        """`compute` for each batch of the distinct rows of `thetas`.

        If `compute` is light, Python's time for each batch would dominate, so batches are larger.
        """
        solver = self.marginal.ready().solver
        size = solver.batch_size * (_LIGHT_BATCHES if is_light and not solver.is_costly else 1)
        size = 1 if self.is_corrected else size
        return for_each_distinct(self.condition, size, thetas, compute, workers)

    def adopt(self, solver: Solver) -> None:
        """Keep the solver that the fit has prepared, so that no answer need remake it."""
        _Conditioned.of(self, solver)

    @cached_property
    def _conditioned(self) -> "_Conditioned":
        return _Conditioned.of(self)


class _Conditioned:
    """A trace's solver, on a private copy of its data, and the factorisations that it has made.

    Preparing a solver can take a minute and gigabytes. So the latest one is kept for the next call,
    for as long as its trace lives, and no other is.
    """

    _latest: ClassVar["_Conditioned | None"] = None

    def __init__(self, posterior: Posterior, solver: Solver | None) -> None:
        structure, run, data = posterior.structure, posterior.run, posterior.data
        self._recipe = structure, run.solver, run.solver_settings, run.modes[:1]
        likelihood = structure.likelihood_of(own := data.take(np.arange(len(data.y))))
        if solver is None:
            make = solver_classes(structure.process, likelihood.fixed_sites)[run.solver]
            solver = make(structure.process, own.X, likelihood.fixed_sites, **run.solver_settings)
        self.marginal = MarginalLikelihood(
            solver.with_equal_sites(likelihood.fixed_sites), likelihood
        )
        if run.ep_error and run.modes:  # as in the fit, the sweeps start from the mode's sites
            peak = list(run.modes[0].values.values())
            if len(peak) == structure.parameters.size:
                self.marginal = self.marginal.ready().near(np.array(peak))
        self.factorisations: Store[PosteriorOfF] = Store()

    @cached_property
    def exact(self) -> MarginalLikelihood:
        """The marginal likelihood under an exact solver, which a few rows can always afford."""
        solver = self.marginal.solver
        if solver.approximation is None:
            return self.marginal
        return self.marginal.with_solver(
            DenseSolver(solver.process, solver.X, solver.fixed)
        ).ready()

    @classmethod
    def of(cls, posterior: Posterior, solver: Solver | None = None) -> "_Conditioned":
        if (latest := cls._latest) is None or not latest.serves(posterior):
            cls._latest = latest = None  # frees its memory before the next one takes any
            cls._latest = latest = cls(posterior, solver)
            weakref.finalize(posterior.idata, cls._forget, weakref.ref(latest))
        return latest

    @classmethod
    def _forget(cls, which: weakref.ref["_Conditioned"]) -> None:
        if cls._latest is which():
            cls._latest = None

    def serves(self, posterior: Posterior) -> bool:
        """Whether it has the same model, solver and data. A trace can be edited in place."""
        run, ours, theirs = posterior.run, self.marginal.data, posterior.data
        if self._recipe != (posterior.structure, run.solver, run.solver_settings, run.modes[:1]):
            return False
        return all(map(partial(np.array_equal, equal_nan=True), ours.arrays, theirs.arrays))
