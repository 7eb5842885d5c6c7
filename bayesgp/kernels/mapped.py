"""Bound formulas k(g(x), g(x')): another formula, of inputs that are first moved by a map g."""

from abc import abstractmethod
from dataclasses import replace
from itertools import batched
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor, extents
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.data.globe import in_space, refuse_off_globe
from bayesgp.data.schema import Data
from bayesgp.kernels.bound import Leaf
from bayesgp.kernels.derivatives import Derivatives, velocity_of
from bayesgp.kernels.formula import Embedding, Formula
from bayesgp.kernels.scope import Scope
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Request
from bayesgp.parameters.signature import with_arguments

#: A learned warp cuts each column's range into this many pieces of equal length.
PIECES = 5
#: The name of their stretches among a kernel's settings. No argument in Python can have it.
STRETCHES = "input stretches"
#: Under this crowding, the log moves nothing by more than rounding.
_UNCROWDED = 1e-8


class Mapped(Formula):
    """A kernel of moved inputs. Its settings are those of `inner`, and any of the map's own."""

    stored_fields: ClassVar[tuple[str, ...]] = ("on", "inner")

    def __init__(self, inner: Formula) -> None:
        self.on, self.inner = inner.on, inner

    @property
    def unwarped(self) -> Formula:
        return self.inner

    @abstractmethod
    def moved(self, x: Tensor, settings: dict[str, Any]) -> Tensor:
        """g(x), with the columns on the last axis."""

    def covariance(self, x: Tensor, x2: Tensor, **settings: Any) -> Tensor:
        return self._of_inner("covariance", settings)(*(self.moved(z, settings) for z in (x, x2)))

    def own_variance(self, x: Tensor, /, *args: Any, **settings: Any) -> Tensor:
        return self._of_inner("own_variance", settings)(self.moved(x, settings))

    def derivatives_along(
        self, x: Tensor, x2: Tensor, v: Tensor, v2: Tensor, /, *args: Any, **settings: Any
    ) -> Derivatives:
        g, g2 = self.moved(x, settings), self.moved(x2, settings)
        velocities = velocity_of(g, x, v), velocity_of(g2, x2, v2)
        return self._of_inner("derivatives_along", settings)(g, g2, *velocities)

    def embedding(self, x: Tensor, /, *args: Any, **settings: Any) -> Embedding | None:
        return self._of_inner("embedding", settings)(self.moved(x, settings))

    def why_not_differentiable(self, /, *args: Any, **draws: Any) -> str | None:
        return self._of_inner("why_not_differentiable", draws)()

    def _of_inner(self, method: str, settings: dict[str, Any]) -> Any:
        own = {name: value for name, value in settings.items() if name != STRETCHES}
        return with_arguments(getattr(self.inner, method), own)


class Warped(Mapped):
    """g(x) = log x."""

    def moved(self, x: Tensor, settings: dict[str, Any]) -> Tensor:
        return pt.log(x)

    def finite_features(self, x: Tensor) -> Tensor | None:
        return self.inner.finite_features(pt.log(x))

    def refuse_outside(self, rows: Data) -> None:
        refuse_without_logs(rows, self.on)


def in_logs(leaf: Leaf) -> Leaf:
    """This kernel, applied to the logs of its inputs."""
    return replace(leaf, formula=Warped(leaf.formula))


def refuse_without_logs(rows: Data, on: tuple[int, ...]) -> None:
    """Raise an error that names the rows at which one of these columns has no log."""
    for k in on:
        if (column := rows.schema.columns[k]).origin:
            raise TypeError(f"column {column.name!r} holds dates, which have no log")
        if (is_outside := rows.X[:, k] <= 0).any():
            raise ValueError(
                f"a kernel takes the log of {column.name!r}, which is not above 0 in rows "
                f"{listing(rows.labels[is_outside])}"
            )


class Stretched(Mapped):
    """On each piece of a column's range, g's slope is its stretch over their geometric mean.

    The slope passes from one to the next along a logistic curve, and keeps its last value beyond
    the range. So g is smooth, always rises, and is x itself if the stretches are equal.
    """

    stored_fields = (*Mapped.stored_fields, "lowest", "extents")

    def __init__(
        self, inner: Formula, lowest: tuple[float, ...], extents: tuple[float, ...]
    ) -> None:
        super().__init__(inner)
        self.lowest, self.extents = lowest, extents

    def moved(self, x: Tensor, settings: dict[str, Any]) -> Tensor:
        logs = pt.log(settings[STRETCHES]).reshape((len(self.on), PIECES))
        slopes = pt.exp(logs - logs.mean(axis=1, keepdims=True))
        lowest, piece = np.array(self.lowest), np.array(self.extents) / PIECES
        u, joins = (x - lowest) / piece, np.arange(1.0, PIECES)
        # The integral from 0 of a logistic step, which takes about one piece to rise.
        ramps = (pt.softplus(4 * (u[..., None] - joins)) - np.logaddexp(0, -4 * joins)) / 4
        bends = (ramps * (slopes[:, 1:] - slopes[:, :-1])).sum(axis=-1)
        return lowest + piece * (slopes[:, 0] * u + bends)


class StretchedInLogs(Stretched):
    """That warp, after a log has spread out the values that crowd a column's low end.

    The log is asinh, which takes a dose of 0. It is scaled to keep the range's ends in place.
    """

    stored_fields = (*Stretched.stored_fields, "crowding")

    def __init__(self, plain: Stretched, crowding: tuple[float, ...]) -> None:
        super().__init__(plain.inner, plain.lowest, plain.extents)
        self.crowding = crowding

    def moved(self, x: Tensor, settings: dict[str, Any]) -> Tensor:
        lowest, ranges, crowding = map(np.array, (self.lowest, self.extents, self.crowding))
        shares = pt.arcsinh(crowding * (x - lowest) / ranges) / np.arcsinh(crowding)
        return super().moved(lowest + ranges * shares, settings)


def _crowding(x: Array) -> float:
    """What moves the median distinct value to the middle, if it is in the warp's first piece.

    One piece has one stretch, which could not follow f through the decades of a dilution series.
    """
    share = (np.median(np.unique(x)) - x.min()) / np.ptp(x)
    return np.sqrt(1 / (2 * share) ** 2 - 1) / share if share < 1 / PIECES else _UNCROWDED


def stretched(leaves: list[Leaf], scope: Scope) -> dict[Leaf, Leaf]:
    """Declare the stretches of these kernels' columns, and give each kernel its stretched form."""
    if scope.X is None:
        raise ValueError("a learned warp takes its range from a model's data: use it in one")
    on, names = sorted({k for leaf in leaves for k in leaf.columns}), scope.schema.names
    lowest, ranges = scope.X.min(axis=0).tolist(), extents(scope.X).tolist()
    if constant := [names[k] for k in on if not ranges[k]]:
        raise ValueError(f"column {listing(constant)} is constant, so it cannot be stretched")
    request = Request(None, lambda: default_priors.STRETCH)
    pieces = {f"{names[k]} {piece + 1}": request for k in on for piece in range(PIECES)}
    places = scope.declarations.along(f"{scope.prefix}stretch", f"{scope.prefix}piece", pieces)
    text = f"{default_priors.STRETCH}, for each fifth of {listing(scope.schema.names_at(on))}"
    scope.declarations.describe_together(f"{scope.prefix}stretch", text)
    by_column = dict(zip(on, batched(places, PIECES), strict=True))

    def of(leaf: Leaf) -> Leaf:
        own = leaf.formula.on
        formula = Stretched(leaf.formula, *(tuple(v[k] for k in own) for v in (lowest, ranges)))
        if max(crowding := tuple(_crowding(scope.X[:, k]) for k in own)) > _UNCROWDED:
            formula = StretchedInLogs(formula, crowding)
        stretches = tuple(place for k in own for place in by_column[k])
        return replace(leaf, formula=formula, settings=leaf.settings | {STRETCHES: stretches})

    return {leaf: of(leaf) for leaf in leaves}


class OnSphere(Mapped):
    """g(longitude, latitude) is the point in space, in km. `inner` is a `Stationary` kernel.

    Distances are then chords, which keep any kernel of three dimensions positive definite. Arcs
    would not (Gneiting 2013).
    """

    def moved(self, x: Tensor, settings: dict[str, Any]) -> Tensor:
        return pt.stack(in_space(x[..., 0], x[..., 1], pt), axis=-1)

    def embedding(self, x: Tensor, /, *args: Any, **settings: Any) -> Embedding | None:
        in_three_dimensions = replaced(self.inner, on=range(3))
        return with_arguments(in_three_dimensions.embedding, settings)(self.moved(x, settings))

    def refuse_outside(self, rows: Data) -> None:
        refuse_off_globe(rows, self.on)
