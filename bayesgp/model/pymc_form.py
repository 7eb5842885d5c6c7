"""A model's `pm.Model`, and what the user has added to it."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import cloudpickle
import pymc as pm

from bayesgp.base.errors import listing
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.declare import Declarations
from bayesgp.pymc_bridge.log_density import pymc_model

#: PyMC copies this datum into every trace, which can then be told from another model's.
CHECKSUM = "bayesgp_checksum"


class Additions(NamedTuple):
    """The names of the variables that a user has added to a model's `pymc_model`."""

    #: Potentials and random variables, which change the posterior.
    factors: tuple[str, ...] = ()
    #: Deterministics, which do not.
    quantities: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all that the user added, of either kind."""
        return (*self.factors, *self.quantities)

    def refuse(self, action: str) -> None:
        """Raise an error if there are any, since `action` would leave them out."""
        if self.names:
            raise ValueError(
                f"{action} would ignore {listing(self.names)}, which you added to pymc_model. "
                "Use pm.sample(model=model.pymc_model) and then bg.from_pymc, or build the model "
                "anew without the addition"
            )

    def __str__(self) -> str:
        return f"Added in PyMC: {listing(self.names)}." if self.names else ""


@dataclass(frozen=True)
class PyMCForm:
    """The PyMC model that users are given, which they can change in place."""

    model: pm.Model
    #: The likelihood of y within it.
    marginal: MarginalLikelihood
    #: The names of the variables that it was built with.
    own_names: frozenset[str]

    @classmethod
    def of(cls, declarations: Declarations, marginal: MarginalLikelihood, printed: str) -> Self:
        """The model of these priors and this likelihood, which is `printed` as this text."""
        model, data = pymc_model(declarations, marginal), marginal.data
        arrays = (each.tobytes() for each in data.arrays)
        pm.Data(CHECKSUM, float(zlib.crc32(b"".join([printed.encode(), *arrays]))), model=model)
        return cls(model, marginal, frozenset(model.named_vars))

    @property
    def additions(self) -> Additions:
        """What it holds now, and did not at first."""
        kinds = [*self.model.potentials, *self.model.basic_RVs], self.model.deterministics
        added = (tuple(v.name for v in kind if v.name not in self.own_names) for kind in kinds)
        return Additions(*added)

    def __reduce__(self) -> tuple[Any, ...]:
        # A PyMC model holds local functions, which only cloudpickle can store.
        return _unpickled, (cloudpickle.dumps((self.model, self.marginal, self.own_names)),)


def _unpickled(fields: bytes) -> PyMCForm:
    return PyMCForm(*cloudpickle.loads(fields))
