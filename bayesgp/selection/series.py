"""The parts of a series: a trend, wander, cycles, and the effects of its other inputs.

Most are always kept, and shrink where the data do not need them. Only what cannot shrink is
searched over: periods that the data show, shifts of the level, and bends in the effects.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.basis.base import Basis
from bayesgp.basis.events import Events, Holidays
from bayesgp.basis.standard import Hinges, Polynomial, Shifts
from bayesgp.data.series import Series
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.dot_product import Features, Group
from bayesgp.kernels.evaluate import FEW_ROWS
from bayesgp.kernels.matern import Matern12, Matern32, Matern52
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.stationary import Stationary
from bayesgp.model.base import Model, contents_of
from bayesgp.parameters.default_priors import LogNormal
from bayesgp.planning.locations import likeliest_shift
from bayesgp.selection.cycles import Cycle, found_cycles, known_cycles, typical_step
from bayesgp.selection.menu import (
    CHANGE,
    CLAIM,
    Design,
    Menu,
    Option,
    as_prior,
    summed,
)
from bayesgp.solvers import toeplitz

#: A part that is always kept is described if it adds this much log evidence.
_BORNE_OUT = 2 * CLAIM
#: The prior of a term's amplitude, in spreads of y: a few terms share the variance.
_SHARE = LogNormal(0.4, 1.0)
#: Only a stretch of a long curve is seen, so its size is less sure. A cycle may be very faint.
_LONG_SHARE, _CYCLE_SHARE = LogNormal(0.5, 1.3), LogNormal(0.3, 1.3)
#: Above this many rows a cycle's shape gets a fixed lengthscale. A free one shrinks to follow
#: holidays, and the Kalman filter's cost grows with the square of the harmonics that this needs.
_MOST_ROWS_FOR_SHARP_CYCLES = 2_000
#: That lengthscale, which allows about six harmonics; and one for cycles of under ten steps.
_CYCLE_SHAPE, _SHORT_CYCLE_SHAPE = 0.5, 1.0
#: An effect may bend at so many places, if its input has this many values.
_KNOTS, _LEAST_VALUES_TO_BEND = 3, 8


def _kept(name: str, sentence: str) -> Option:
    return Option(name, sentence, _BORNE_OUT, is_required=True)


_WANDER = _kept("wander", "Its level wanders, and forecasts start from where it is now.")
_TREND = _kept("trend", "It has a trend, whose slope may drift.")
_MOST_SHIFTS = 4

#: Builds a term, given the spread of y.
type Term = Callable[[float], Kernel]


class SeriesMenu(Menu):
    """A structural model of a series, with priors that follow its step and its span.

    `labels` are the columns that tell several series apart. Any other text names events, whose
    effects it adds unless the user's mean has them, as `in_mean` says.
    """

    def __init__(
        self,
        series: Series,
        labels: list[str],
        in_mean: list[str],
        is_mean_open: bool,
        holidays: str | None,
        periods: Sequence[Any],
    ) -> None:
        schema, rows = series.data.schema, len(series.times)
        self._time, self._is_mean_open = series.time.name, is_mean_open
        self._on = self._time if len(schema.names) > 1 else None
        self._step, self._span = typical_step(series), float(np.ptp(series.times))
        self._unit = " days" if series.time.is_time else ""
        self._may_be_sharp = rows <= _MOST_ROWS_FOR_SHARP_CYCLES
        self._effects = _effects(series, [*labels, *in_mean], holidays, self._on)
        # As a term, a weak slope shrinks towards none. As the mean, it allows the quick solvers.
        self._is_line_in_mean = is_mean_open and (rows > FEW_ROWS or toeplitz.suits(series.times))
        known = known_cycles(series, periods)
        self._terms = self._cycles([*known, *found_cycles(series, known)]) | self._of_levels(labels)
        self._terms[_WANDER] = {
            "rough": partial(self._along_time, Matern12, _SHARE, self._scales(10, 7)),
            "smooth": partial(self._along_time, Matern32, _SHARE, self._scales(4, 2)),
        }
        # Well within its lengthscale, a Matérn 5/2 function keeps its slope and its curvature.
        long = LogNormal.between(self._span / 2, 10 * self._span)
        self._terms[_TREND] = {"slope": partial(self._along_time, Matern52, _LONG_SHARE, long)}
        if is_mean_open and not self._is_line_in_mean:
            self._terms[_TREND]["line"] = self._line
        self._series = series
        #: Where each shift that has been suggested begins, as `Shifts` takes it.
        self._shifts: dict[Option, Any] = {}
        self.options = [*self._effects, *self._terms]
        self.start = frozenset(option for option in self.options if option.is_required)

    def arguments(self, design: Design, spread: float) -> dict[str, Any]:
        parts = (terms for option, terms in self._terms.items() if option in design)
        terms = [term(spread).named(name) for own in parts for name, term in own.items()]
        bases = [basis for option, basis in self._effects.items() if option in design]
        if places := [place for option, place in self._shifts.items() if option in design]:
            bases.append(Shifts(sorted(places), on=self._on))
        if not self._is_mean_open:  # the mean is the user's, so the effects go in the kernel
            terms += [Features(reduce(add, bases)).named("effects")] if bases else []
            return {"kernel": summed(terms)}
        if self._is_line_in_mean and _TREND in design:
            bases.insert(0, Polynomial(1, on=self._on))
        return {"kernel": summed(terms), "mean": reduce(add, bases) if bases else "constant"}

    def suggested(self, design: Design, model: Model, theta: Array) -> Option | None:
        """A shift of the level, in the gap where it gains most. It pays for each gap searched."""
        marginal, series = contents_of(model).problem.unplanned, self._series
        is_thinned = len(marginal.data.y) < len(series.times)  # the very gap would be unknown
        if is_thinned or len(design & self._shifts.keys()) == _MOST_SHIFTS:
            return None
        if (start := likeliest_shift(marginal, theta, series.column)) is None:
            return None
        shown, gaps = series.time.show(start), len(np.unique(series.times)) - 1
        price = CHANGE.price + float(np.log(gaps))
        option = Option(f"shift {shown}", f"Its level shifts at {shown}.", price)
        if option in design:
            return None
        self.options += [option] * (option not in self._shifts)
        self._shifts[option] = shown if series.time.is_time else start
        return option

    def _line(self, spread: float) -> Kernel:
        return Features(standardize=True, amplitude=_amplitude(_SHARE, spread), on=self._on)

    def _cycles(self, cycles: list[Cycle]) -> dict[Option, dict[str, Term]]:
        def term(cycle: Cycle, spread: float) -> Kernel:
            period: Any = float(f"{cycle.period:.6g}")
            if cycle.log_sd:
                period = as_prior(LogNormal(cycle.period, cycle.log_sd), decimals=5)
            smooth = _SHORT_CYCLE_SHAPE if cycle.period < 10 * self._step else _CYCLE_SHAPE
            shape = Periodic(
                period=period,
                amplitude=_amplitude(_CYCLE_SHARE, spread),
                lengthscale=None if self._may_be_sharp else smooth,
                on=self._on,
            )
            # A calendar keeps its cycle in step for long. Any other may soon lose its phase.
            least = min((2 if cycle.log_sd else 7) * cycle.period, 5 * self._span)
            memory = as_prior(LogNormal.between(least, 50 * self._span))
            return shape * Matern12(lengthscale=memory, on=self._on)

        def option(cycle: Cycle) -> Option:
            every = f"{'about ' if cycle.log_sd else ''}every {cycle.period:.4g}{self._unit}"
            every = every.replace(" 1 days", " day")
            sentence = f"It repeats {every}, in a shape that drifts."
            if cycle.trials == 1:
                return _kept(cycle.name, sentence)
            return Option(cycle.name, sentence, CLAIM + float(np.log(cycle.trials)))

        return {option(cycle): {cycle.name: partial(term, cycle)} for cycle in cycles}

    def _of_levels(self, labels: list[str]) -> dict[Option, dict[str, Term]]:
        if not labels:
            return {}
        offsets = Option("levels", "Each series has a level of its own.", 0.0, is_required=True)
        wander = partial(self._along_time, Matern12, _SHARE, self._scales(4, 7))
        return {
            offsets: {"levels": lambda spread: Group(on=labels)},
            _kept("paths", "Each series wanders on its own, too."): {
                "paths": lambda spread: wander(spread) * Group(on=labels)
            },
        }

    def _scales(self, steps: float, spans: float) -> LogNormal:
        """Lengthscales from so many steps to so many times the span."""
        return LogNormal.between(min(steps * self._step, self._span / 4), spans * self._span)

    def _along_time(
        self, kind: type[Stationary], share: LogNormal, scales: LogNormal, spread: float
    ) -> Kernel:
        return kind(amplitude=_amplitude(share, spread), lengthscale=as_prior(scales), on=self._on)


def _effects(
    series: Series, taken: list[str], holidays: str | None, on: str | None
) -> dict[Option, Basis]:
    """The parts of the mean, whose weights are integrated out so that the quick solvers serve."""
    found: dict[Option, Basis] = {}
    numbers, curved = [], []
    for column, x in zip(series.data.schema.columns, series.data.X.T, strict=True):
        if column.name in (series.time.name, *taken):
            continue
        if column.is_text and len(column.levels) > 1:
            sentence = f"Each event in {column.name!r} has an effect."
            found[Option(column.name, sentence, 0.0, is_required=True)] = Events(column.name)
        elif not column.is_text and (values := len(np.unique(x))) > 1:
            numbers.append(column.name)
            curved += [column.name] * (values >= _LEAST_VALUES_TO_BEND)
    if holidays:
        sentence = "Holidays, and the days around them, have effects."
        found[Option("holidays", sentence, 0.0, is_required=True)] = Holidays(holidays, on=on)
    if numbers:
        sentence = "Each other input has an effect."
        found[Option("effects", sentence, 0.0, is_required=True)] = Polynomial(1, on=numbers)
    for name in curved:
        found[Option(f"bent {name}", f"The effect of {name!r} bends.")] = Hinges(_KNOTS, on=name)
    return found


def _amplitude(share: LogNormal, spread: float) -> Any:
    return as_prior(share._replace(median=share.median * spread))
