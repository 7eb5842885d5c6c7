"""Random slopes that are correlated with a random offset."""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.basis.feature_map import features_of
from bayesgp.basis.terms import Terms
from bayesgp.data.schema import Data, Schema
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.bound import BoundKernel
from bayesgp.kernels.correlated import Correlated
from bayesgp.kernels.scope import Scope
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Request
from bayesgp.parameters.given import check_hyperparameter, entries_of
from bayesgp.parameters.priors import describe_argument
from bayesgp.parameters.settings import Setting


class Slopes(Correlated):
    """An offset and a slope for each term, whose sds and correlations are learned.

    Times `Group`, it gives each level a line of its own, as `(t | subject)` does in a formula. The
    trace holds the sds as `scale`, and the matrix as `correlation`, with every matrix equally
    likely. The offset is that at 0; for a column such as a year, at the data's end nearest to 0.

    Parameters
    ----------
    terms : str
        Terms of numbers, as for `Terms`, such as "t" or "t + I(t**2)". "0 + t" has no offset.
    scale : list of hyperparameters, optional
        The offset's sd, in y's units, and then each slope's.

    Examples
    --------
    >>> table = {"t": x, "subject": ["a", "b", "c", "d"] * 5}
    >>> model = bg.GP(table, y, bg.Group(on="subject") * bg.Slopes("t"), mean="linear")
    """

    stored_fields = ("on", "terms", "origins")
    #: The value of each term from which its slope fans out.
    origins: tuple[float, ...]

    def __init__(self, terms: str, *, scale: Any = None) -> None:
        self.terms = Terms(terms)
        super().__init__(on=self.terms.on)
        given = [None] * self.size if scale is None else entries_of("scale", scale)
        if not isinstance(given, list | tuple) or len(given) != self.size:
            raise ValueError(
                f"scale takes a list of {self.size}: for any offset, and for each slope"
            )
        self.scale = tuple(check_hyperparameter("scale", each) for each in given)

    def as_python(self) -> str:
        is_given = any(each is not None for each in self.scale)
        return f"Slopes({self.terms.text!r}{f', scale={describe_argument(self.scale)}' * is_given})"

    @property
    def size(self) -> int:
        return self.terms.takes_intercept + len(self.terms.terms)

    def labels(self, schema: Schema) -> list[str]:
        slopes = self.terms.feature_labels(schema)
        moved = [f"{name} = {at:g}" for name, at in zip(slopes, self.origins, strict=True) if at]
        offset = f"intercept at {', '.join(moved)}" if moved else "intercept"
        return [offset] * self.terms.takes_intercept + slopes

    def multipliers(self, x: Tensor) -> Tensor:
        slopes = self.terms.raw_features(x) - np.array(self.origins)
        offset = pt.ones_like(x[..., : int(self.terms.takes_intercept)])
        return pt.concatenate([offset, slopes], axis=-1)

    def refuse_outside(self, rows: Data) -> None:
        self.terms.refuse_outside(rows)

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        if levels := schema.names_at(self.terms.level_columns(schema)):
            raise ValueError(
                f"a slope needs numbers, and {listing(levels)} has levels: for an offset at each "
                f"within a group g, write (1 | g:{levels[0]}), or Group(on=['g', {levels[0]!r}])"
            )
        return schema.positions(self.on)

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        self.column_positions(scope.schema)
        terms = self.terms.bound_to(scope.schema, scope.X, standardise=False)
        terms.refuse_outside(scope.rows)
        origins = np.zeros(len(terms.terms))
        if scope.X is not None and terms.takes_intercept:
            values = features_of(terms)(scope.X)
            origins = np.clip(origins, values.min(axis=0), values.max(axis=0))
        placed = replaced(self, terms=terms, origins=tuple(origins.tolist()))
        return Kernel.bound_at_unit_amplitude(placed, scope, has_default_amplitude)

    def declare_built_in(self, scope: Scope, on: tuple[int, ...]) -> dict[str, Setting]:
        def default(k: int) -> default_priors.LogNormal:
            if not (reach := self._reaches(scope.X)[k]):
                name = self.labels(scope.schema)[k]
                raise ValueError(f"{name!r} is constant, so it can have no slope: leave it out")
            # Levels may differ by all of y's spread, or by far less.
            return default_priors.amplitude(scope.of_offsets().scale() / reach, max(scope.terms, 2))

        scales = [Request(given, partial(default, k)) for k, given in enumerate(self.scale)]
        return self._declare(scope, "term", scales)

    def _reaches(self, X: Array) -> Array:
        """The root mean square of what each coefficient multiplies."""
        reaches = np.sqrt(np.mean((features_of(self.terms)(X) - self.origins) ** 2, axis=0))
        return np.append(np.ones(int(self.terms.takes_intercept)), reaches)
