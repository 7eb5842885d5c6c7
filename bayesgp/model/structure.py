"""A model without its data: what a trace stores as JSON, and what every later step reads."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.storable import Storable, users_classes
from bayesgp.data.schema import Data
from bayesgp.kernels.evaluate import cross_covariance
from bayesgp.likelihoods.base import BoundLikelihood, ObservationModel
from bayesgp.likelihoods.slopes import KnownSlopes, WithSlopes
from bayesgp.likelihoods.transforms import Transform
from bayesgp.parameters.vector import ParameterVector
from bayesgp.process.process import Process
from bayesgp.process.quantity import quantity_of

#: A fingerprint is taken at this many rows, and this many draws of θ.
_FINGERPRINT_SIZE = 4


@dataclass(frozen=True, eq=False)
class Fingerprint(Storable):
    """What the user's own classes gave at a few rows and values of θ, when the model was built.

    A trace holds no code, so this is how it can tell that a class has changed since.
    """

    rows: Array
    thetas: Array
    values: Array

    @classmethod
    def of(cls, process: Process, X: Array, thetas: Array) -> Self:
        """The fingerprint at a few of these rows and values of θ."""
        rows, thetas = X[evenly_spaced(len(X), _FINGERPRINT_SIZE)], thetas[:_FINGERPRINT_SIZE]
        return cls(rows, thetas, _probe(process, rows, thetas))

    def verify(self, process: Process) -> None:
        """Raise an error unless the classes give the same values now."""
        found = _probe(process, self.rows, self.thetas)
        tolerance = 1e-12 * min(np.abs(np.nan_to_num(self.values)).max(initial=0), 1)
        is_same = found.shape == self.values.shape and np.allclose(
            found, self.values, rtol=1e-8, atol=tolerance, equal_nan=True
        )
        if not is_same:
            raise ValueError(
                f"your class {' or '.join(users_classes(process))} gives other values now than "
                "when this model was built: restore its definition, or create the kernel, mean "
                "or basis anew and fit again"
            )


def _probe(process: Process, rows: Array, thetas: Array) -> Array:
    parts = [quantity_of(process).design(rows)]
    if process.kernel is not None:
        parts.append(cross_covariance(process.kernel, thetas, rows, rows))
    parts += [mean.at(thetas, rows) for mean in process.means]
    return np.concatenate([values.ravel() for values in parts])


@dataclass(frozen=True, eq=False)
class Structure(Storable):
    """The prior of f, how y is observed, and the layout and priors of θ."""

    process: Process
    observation_model: ObservationModel
    parameters: ParameterVector
    #: How many rows it was built on.
    row_count: int
    #: The model, and each hyperparameter's prior or fixed value, in words.
    title: str
    descriptions: dict[str, str]
    #: None unless the model uses a class of the user's own.
    fingerprint: Fingerprint | None
    slopes: KnownSlopes | None

    def likelihood_of(self, data: Data) -> BoundLikelihood:
        """The likelihood of these rows, and of whatever is known about f's slopes."""
        of_y = self.observation_model.likelihood_of(data)
        return WithSlopes(of_y, self.slopes) if self.slopes else of_y

    @property
    def transform(self) -> Transform:
        """What is applied to y itself, before any noise is taken to be added to f."""
        return self.observation_model.transform

    @property
    def modelled(self) -> str:
        """What f describes, such as "sales" or "log sales"."""
        return self.observation_model.f_label(self.process.schema)

    def __str__(self) -> str:
        width = max(map(len, self.descriptions))
        lines = [f"  {name:<{width}}  {text}" for name, text in self.descriptions.items()]
        return "\n".join([self.title, *lines])
