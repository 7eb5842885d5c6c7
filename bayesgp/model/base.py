"""What `GP` and `LinearModel` share: their contents, and the PyMC model."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from bayesgp.base.errors import listing, printable
from bayesgp.base.storable import encode, users_classes
from bayesgp.data.schema import Data
from bayesgp.kernels.validity import TRIAL_DRAWS, refuse_invalid, refuse_slips, sample_of_rows
from bayesgp.likelihoods.arguments import Observing
from bayesgp.likelihoods.slopes import KnownSlopes
from bayesgp.model.pymc_form import Additions, PyMCForm
from bayesgp.model.recipe import Recipe
from bayesgp.model.structure import Fingerprint, Structure
from bayesgp.parameters.declare import Declarations
from bayesgp.parameters.spread import Spread
from bayesgp.planning.choice import Problem, candidates
from bayesgp.planning.pilot import sized_marginal
from bayesgp.planning.plan import log_likelihood_at
from bayesgp.process.process import Process
from bayesgp.runtime.memory import Remembers
from bayesgp.runtime.settings import standard_settings


class Contents(NamedTuple):
    """What a model holds, for the rest of the package."""

    structure: Structure
    #: The structure as JSON, for the trace.
    description: str
    problem: Problem
    #: None for a trace's own model, if the trace has no recipe.
    recipe: Recipe | None
    #: Why it is this model and no other, if the package chose it.
    explanation: str = ""


class Model(Remembers):
    """An immutable model of y. Printing it lists each hyperparameter and its prior."""

    def __init__(
        self,
        title: str,
        data: Data,
        declarations: Declarations,
        process: Process,
        observing: Observing,
        spread: Spread,
        solver: str,
        recipe: Recipe,
        slopes: KnownSlopes | None = None,
    ) -> None:
        recipe = Recipe(recipe.builder, recipe.arguments | observing.arguments)
        title = f"{', '.join([title[:-1], *observing.in_title(data)])})"
        title += f": {data.schema.outcome} against {', '.join(data.schema.given_names)}, "
        title += rows_in_words(len(data.y))
        observed = observing.model.bound_to(data, declarations, spread)
        fingerprint = _examine_users_classes(process, declarations, data)
        structure = Structure(
            process,
            observed,
            declarations.vector,
            len(data.y),
            title,
            declarations.text,
            fingerprint,
            slopes,
        )
        # Now, so that a part that cannot be saved is found before the fit and not after it.
        description = json.dumps(encode(structure))
        likelihood = structure.likelihood_of(data)
        problem = Problem(declarations, likelihood, candidates(solver, process, likelihood))
        self._contents = Contents(structure, description, problem, recipe)

    @property
    def pymc_model(self) -> pm.Model:
        """The hyperparameters' priors and the observed `y`, with f and weights integrated out.

        `fit` evaluates the same density by a quicker road. You may add to this model, sample it
        with `pm.sample`, and pass the draws to `from_pymc`. If the solver is an approximation, the
        first use runs a pilot fit to size it.
        """
        return self._pymc_form.model

    @cached_property
    @standard_settings
    def _pymc_form(self) -> PyMCForm:
        structure, _, problem, *_ = self._contents
        marginal = replace(sized_marginal(problem), warns=True)
        return PyMCForm.of(problem.declarations, marginal, str(structure))

    @standard_settings
    def log_marginal_likelihood(self, **hyperparameters: Any) -> float:
        """log p(y | θ) (R&W eq. 2.30), given a value for each free hyperparameter.

        Under a `likelihood`, this is the approximation of expectation propagation (R&W eq. 3.65).
        It includes the density of any measured slopes, and the probability of any constraint.

        Examples
        --------
        >>> model = bg.GP([0.0], [0.0], bg.Constant(amplitude=0.6), mean=0, noise=0.8)
        >>> round(model.log_marginal_likelihood(), 4)
        -0.9189
        """
        vector = self._contents.structure.parameters
        theta = vector.filled(np.full(vector.size, np.nan), hyperparameters)
        if missing := [v.name for v in vector.variables if v.name not in hyperparameters]:
            raise ValueError(f"log_marginal_likelihood needs a value for {listing(missing)}")
        return log_likelihood_at(self._contents.problem, theta)

    def __repr__(self) -> str:
        parts = self._contents.structure, additions_to(self), self._contents.explanation
        return printable("\n\n".join(filter(None, map(str, parts))))

    def __getstate__(self) -> dict[str, Any]:
        changed = {"_pymc_form": self._pymc_form} if additions_to(self).names else {}
        return super().__getstate__() | changed


def contents_of(model: Model) -> Contents:
    """What a model holds. This is no method, so that users see only what is meant for them."""
    return model._contents


def pymc_form_of(model: Model) -> PyMCForm:
    """The model's `pymc_model`, with what the package knows about that."""
    return model._pymc_form


def additions_to(model: Model) -> Additions:
    """What the user has added to the model's `pymc_model`. This does not build one."""
    return model._pymc_form.additions if "_pymc_form" in vars(model) else Additions()


def model_of(contents: Contents) -> Model:
    """The inverse of `contents_of`."""
    model = object.__new__(Model)
    model._contents = contents
    return model


def rows_in_words(count: int) -> str:
    """How a model's title ends."""
    return "1 row" if count == 1 else f"{count:,} rows"


def record_origin(model: Model, explanation: str, recipe: Recipe | None = None) -> None:
    """Record how a new model came about, and any call that a refit must repeat for its own."""
    contents = model._contents
    model._contents = contents._replace(recipe=recipe or contents.recipe, explanation=explanation)


def _examine_users_classes(
    process: Process, declarations: Declarations, data: Data
) -> Fingerprint | None:
    """Refuse a kernel or a mean that is none. If any class is the user's, return a fingerprint."""
    if not users_classes(process):
        return None
    thetas = declarations.draw(TRIAL_DRAWS)
    if process.kernel is not None:
        refuse_invalid(process.kernel, thetas, data.X)
        refuse_slips(process.kernel, thetas, data.X)
    for mean in process.means:
        mean.refuse_slips(thetas, sample_of_rows(data.X))
    return Fingerprint.of(process, data.X, thetas)
