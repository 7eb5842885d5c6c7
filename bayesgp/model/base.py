"""What `GP` and `LinearModel` share: the data, the PyMC model and the marginal likelihood."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm

from bayesgp.base.errors import listing
from bayesgp.base.storable import to_json
from bayesgp.data.schema import Data
from bayesgp.kernels.base import Kernel
from bayesgp.likelihoods.noise import GaussianNoise, Noise
from bayesgp.parameters.declare import Declarations, flatten
from bayesgp.planning.choice import candidates
from bayesgp.planning.plan import log_likelihood_at, rehearse
from bayesgp.process.mean import LinearPart
from bayesgp.process.process import Process
from bayesgp.pymc_bridge.log_density import pymc_model
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver


class Model:
    """An immutable model of y. Printing it lists each hyperparameter and its prior."""

    def __init__(
        self,
        title: str,
        data: Data,
        declarations: Declarations,
        kernel: Kernel | None,
        linear: LinearPart,
        noise: Noise,
        spread: Callable[[], float],
        solver: str,
    ) -> None:
        if not isinstance(noise, GaussianNoise):
            title = f"{title[:-1]}, noise={noise!r})"
        noise = noise._bind(data, declarations, spread)
        self._data, self._declarations = data, declarations
        self._process = Process(
            schema=data.schema,
            kernel=kernel,
            linear=linear,
            noise=noise,
            variables=tuple(declarations.variables),
            title=f"{title}: {data.schema.target} against {', '.join(data.schema.names)}, "
            f"{len(data.y):,} row{'s' * (len(data.y) > 1)}",
            priors=declarations.text,
        ).witnessed(data.X)
        # Now, so that a part that cannot be saved is found before the fit and not after it.
        self._description = to_json(self._process)
        self._candidates = candidates(solver, self._process, data)

    @cached_property
    def _solver(self) -> Solver:
        """The one that a fit starts with."""
        ladder, _ = rehearse(self._candidates, self._declarations, partial(Workers, None, False))
        return ladder.solver.ready()

    @property
    def pymc_model(self) -> pm.Model:
        """The hyperparameters' priors and the observed `y`, with f and weights integrated out."""
        return self._pymc_model

    @cached_property
    def _pymc_model(self) -> pm.Model:
        return pymc_model(self._declarations, self._solver)

    def log_marginal_likelihood(self, **hyperparameters: Any) -> float:
        """log p(y | θ) (R&W eq. 2.30), given a value for each free hyperparameter.

        Examples
        --------
        >>> model = bg.GP([0.0], [0.0], bg.Constant(amplitude=0.6), mean=0, noise=0.8)
        >>> round(model.log_marginal_likelihood(), 4)
        -0.9189
        """
        variables = self._process.variables
        theta = flatten(variables, hyperparameters, np.ones(self._process.size))
        if missing := [v.name for v in variables if v.name not in hyperparameters]:
            raise ValueError(f"log_marginal_likelihood needs a value for {listing(missing)}")
        return log_likelihood_at(self._candidates, theta)

    def __repr__(self) -> str:
        return str(self._process)
