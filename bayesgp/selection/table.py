"""The parts of a table's model: a plane, a joint function, curves of single inputs, and levels."""

from functools import reduce
from operator import mul
from typing import Any

from bayesgp.base.arrays import extents
from bayesgp.data.globe import place_off_the_map
from bayesgp.data.schema import Data
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.change_point import ChangePoint
from bayesgp.kernels.dot_product import Constant, Group
from bayesgp.kernels.matern import Matern12, Matern32, Matern52
from bayesgp.kernels.stationary import SE, Stationary
from bayesgp.selection.menu import CHANGE, STRETCH, Design, Menu, Option, summed

#: An input spans decades if its largest value is this many times its smallest.
_DECADES = 100
#: With more inputs than this, there are too many curves to try.
_MOST_CURVES = 10
#: A stretch takes five hyperparameters for each input, so it is tried with no more than these.
_MOST_STRETCHED = 2

_PLANE = Option("linear", "It has a straight trend along each input.")
_JOINT = Option("joint", "It is a curved function of all the inputs at once.", 0.0)
_SHAPES = Option("shapes", "Each level departs from the others in a shape of its own.")
_SMOOTHNESS: dict[Option, type[Stationary]] = {
    Option("SE", "It is perfectly smooth.", family="smoothness"): SE,
    Option("Matern32", "It has a slope, but that turns abruptly.", family="smoothness"): Matern32,
    Option("Matern12", "It is too jagged to have a slope.", family="smoothness"): Matern12,
}


class TableMenu(Menu):
    """Variations on `GP`'s default, all under the default priors."""

    def __init__(self, data: Data, may_add_plane: bool) -> None:
        columns = list(zip(data.schema.columns, data.X.T, strict=True))
        self._text = [column.name for column, _ in columns if column.is_text]
        measured = [(c, x) for c, x in columns if not c.is_text and extents(x) > 0]
        self._measured = [column.name for column, _ in measured]
        self._logs = {
            c.name: Option(f"log {c.name}", f"Distances along {c.name!r} are in its log.")
            for c, x in measured
            if not c.origin and 0 < _DECADES * x.min() <= x.max()
        }
        self._curves = {
            name: Option(_curve_name(name, k), f"{name!r} adds a curve of its own.")
            for k, name in enumerate(self._measured)
            if 1 < len(measured) <= _MOST_CURVES
        }
        self._place = place_off_the_map(data, self._measured)
        may_add_plane &= not self._place
        for name in self._place:  # like a plane, neither means anything across a seam
            self._logs.pop(name, None)
            self._curves.pop(name, None)
        sentence = "Each level has an offset of its own."
        levels = [Option("levels", sentence, 0.0, is_required=True)] if self._text else []
        self.start, self.options = frozenset(levels + ([_JOINT] if measured else [])), levels
        if measured:
            self.options = [*levels, *self._logs.values(), *[_PLANE] * may_add_plane]
            self.options += [*([_SHAPES] if self._text else []), *self._curves.values()]
            self.options += [_JOINT, *_SMOOTHNESS]
        if len(measured) <= _MOST_STRETCHED and measured and not self._place:
            self.options += ([CHANGE] if len(measured) == 1 else []) + [STRETCH]

    def arguments(self, design: Design, spread: float) -> dict[str, Any]:
        terms = {}
        if _JOINT in design:
            terms[_JOINT.name] = self._function(design, self._measured, STRETCH in design)
        if CHANGE in design:
            terms[CHANGE.name] = ChangePoint(Constant(), Constant(), on=self._measured[0])
        for name, option in self._curves.items():
            if option in design:
                terms[option.name] = self._function(design, [name])
        if self._text:
            terms["levels"] = summed(Group(on=name) for name in self._text)
        if _SHAPES in design:
            terms[_SHAPES.name] = Group(on=self._text) * self._function(design, self._measured)
        kernel = summed(k.named(name) if len(terms) > 1 else k for name, k in terms.items())
        return {"kernel": kernel, "mean": "linear" if _PLANE in design else "constant"}

    def _function(self, design: Design, names: list[str], is_stretched: bool = False) -> Kernel:
        kind = next((kind for o, kind in _SMOOTHNESS.items() if o in design), Matern52)
        logged = [name for name in names if self._logs.get(name) in design]
        factors: list[Kernel] = [kind(on=logged).warped("log")] if logged else []
        if place := [name for name in self._place if name in names]:
            factors.append(kind(on=place, sphere=True))
        if plain := [name for name in names if name not in logged + place]:
            factors.insert(0, kind(on=plain).warped() if is_stretched else kind(on=plain))
        return reduce(mul, factors)


class MeanMenu(Menu):
    """All that is left to choose beside a kernel of the user's."""

    def __init__(self, may_add_plane: bool) -> None:
        self.options, self.start = [_PLANE] * may_add_plane, frozenset()

    def arguments(self, design: Design, spread: float) -> dict[str, Any]:
        return {"mean": "linear" if _PLANE in design else "constant"}


def _curve_name(column: str, position: int) -> str:
    return f"along_{column}" if column.isidentifier() else f"along{position}"
