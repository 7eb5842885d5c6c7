"""The parts of a series: a line, wander of three kinds, cycles, and the effects of other inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayesgp.base.arrays import extents
from bayesgp.basis.standard import Polynomial
from bayesgp.data.series import Series
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.dot_product import Features, Group
from bayesgp.kernels.evaluate import FEW_ROWS
from bayesgp.kernels.matern import Matern12, Matern32, Matern52
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.stationary import Stationary
from bayesgp.parameters.default_priors import LogNormal
from bayesgp.selection.cycles import Cycle, calendar_cycles, found_cycles, typical_step
from bayesgp.selection.menu import (
    CHANGE,
    CLAIM,
    STRETCH,
    Design,
    Menu,
    Option,
    as_prior,
    level_shift,
    summed,
)

#: To leave out wander or a line is to claim that there is none. So each stays unless ruled out.
_PRESUMED = -2.0
#: Laplace's method misjudges a gain by about 0.15. One this small is a tie, and the simpler wins.
_TIE = 0.25
#: The prior of a term's amplitude, in spreads of y: a few terms share the variance.
_SHARE = LogNormal(0.4, 1.0)
#: A cycle is often much fainter than the trend.
_CYCLE_SHARE = LogNormal(0.4, 1.3)
#: Only a stretch of a long wander is seen, so the whole is larger than y's spread.
_LONG_SHARE = LogNormal(2.0, 1.0)
#: A random walk's lengthscale, in spans. Over one span its variance is then about amplitude²/90.
_WALK_SPANS, _WALK_SHARE = 30, LogNormal(10.0, 0.7)
#: Above this many rows a cycle's shape gets a fixed lengthscale. A free one shrinks to follow
#: holidays, and the Kalman filter's cost grows with the square of the harmonics that this needs.
_MOST_ROWS_FOR_SHARP_CYCLES = 2_000
#: That lengthscale, which allows about six harmonics; and one for cycles of under ten steps.
_CYCLE_SHAPE, _SHORT_CYCLE_SHAPE = 0.5, 1.0

_SMOOTH = Option("smooth", "It wanders smoothly about its trend.", _PRESUMED)
_LINE = Option("line", "It may rise or fall along a straight line.", _PRESUMED)
_LEVEL = Option("level", "It is only noise about one level.", -0.5)
#: By this margin, under a tenth of simulated random walks are taken for anything more.
_WALK = Option("walk", "It is a random walk, with no trend and no cycle.", -1.5)
#: Wander can stand in for a shift, so a shift is also tried without any.
_SHIFT = Option(
    "shift", "It is only noise about a level, which shifts once.", CHANGE.price + _LEVEL.price
)

#: Builds a term, given the spread of y.
type Term = Callable[[float], Kernel]


class SeriesMenu(Menu):
    """A structural model of a series, with priors that follow its step and its span."""

    def __init__(self, series: Series, may_add_line: bool) -> None:
        schema, X = series.data.schema, series.data.X
        self._on = schema.names[series.column] if len(schema.names) > 1 else None
        self._step, self._span = typical_step(series), float(np.ptp(series.times))
        self._unit = " days" if series.time.is_time else ""
        self._may_be_sharp = len(X) <= _MOST_ROWS_FOR_SHARP_CYCLES
        known = calendar_cycles(series)
        likely = self._wander() | self._cycles(known)
        # As a term, a weak slope shrinks towards none. As the mean, it allows the Kalman filter.
        self._is_line_a_term = len(X) <= FEW_ROWS
        if may_add_line:
            likely[_LINE] = self._line
        text = [column.name for column in schema.columns if column.is_text]
        others = set(schema.names_at(np.flatnonzero(extents(X)))) - {*text, self._on}
        others = others if self._on else set()
        likely |= self._of_levels(text) | _of_inputs([n for n in schema.names if n in others])
        self._terms = self._cycles(list(found_cycles(series, known))) | likely | self._slope()
        self.options, self.start = list(self._terms), frozenset(likely)
        if len(X) <= FEW_ROWS:  # the Kalman filter can run neither
            self._terms[CHANGE] = lambda spread: level_shift(self._on)
            self.options += [CHANGE, STRETCH]
        if not (text or others):
            self.nulls = _LEVEL, _WALK
            self._terms[_WALK] = self._walk
            if CHANGE in self._terms:
                self.nulls += (_SHIFT,)
                self._terms[_SHIFT] = self._terms[CHANGE]

    def arguments(self, design: Design, spread: float) -> dict[str, Any]:
        mean: Any = "constant"
        if _LINE in design and not self._is_line_a_term:
            design, mean = design - {_LINE}, Polynomial(1, on=self._on) if self._on else "linear"
        terms = {o: term(spread) for o, term in self._terms.items() if o in design}
        if STRETCH in design and _SMOOTH in design:
            terms[_SMOOTH] = terms[_SMOOTH].warped()
        return {"kernel": summed(term.named(o.name) for o, term in terms.items()), "mean": mean}

    def _line(self, spread: float) -> Kernel:
        """The default prior also allows for no line at all, but the search tries that itself."""
        return Features(standardize=True, amplitude=_amplitude(_SHARE, spread), on=self._on)

    def _walk(self, spread: float) -> Kernel:
        """Well within its lengthscale, a Matérn 1/2 function is drawn back to no level."""
        lengthscale = float(f"{_WALK_SPANS * self._span:.3g}")
        amplitude = _amplitude(_WALK_SHARE, spread)
        return Matern12(amplitude=amplitude, lengthscale=lengthscale, on=self._on)

    def _wander(self) -> dict[Option, Term]:
        rough = Option("rough", "Its level wanders in jerks, like a random walk.", _PRESUMED)
        return {
            rough: partial(self._along_time, Matern12, _SHARE, self._scales(10, 7)),
            _SMOOTH: partial(self._along_time, Matern32, _SHARE, self._scales(4, 2)),
        }

    def _slope(self) -> dict[Option, Term]:
        """Well within its lengthscale, a Matérn 5/2 function keeps its slope and its curvature."""
        option = Option(
            "slope", "Its slope drifts, and forecasts carry on as it was last going.", _TIE
        )
        scales = LogNormal.between(self._span / 2, 10 * self._span)
        return {option: partial(self._along_time, Matern52, _LONG_SHARE, scales)}

    def _cycles(self, cycles: list[Cycle]) -> dict[Option, Term]:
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
            memory = LogNormal.between((2 if cycle.log_sd else 7) * cycle.period, 50 * self._span)
            return shape * Matern12(lengthscale=as_prior(memory), on=self._on)

        def option(cycle: Cycle) -> Option:
            every = f"{'about ' if cycle.log_sd else ''}every {cycle.period:.4g}{self._unit}"
            sentence = f"It repeats {every}, in a shape that drifts."
            # The calendar's cycles are as likely as not. Any other was picked out from many.
            price = CLAIM + float(np.log(cycle.trials)) if cycle.trials > 1 else 0.0
            return Option(cycle.name, sentence, price)

        return {option(cycle): partial(term, cycle) for cycle in cycles}

    def _of_levels(self, text: list[str]) -> dict[Option, Term]:
        if not text:
            return {}
        offsets = Option("levels", "Each series has a level of its own.", 0.0, is_required=True)
        paths = Option("paths", "Each series wanders on its own, too.", _PRESUMED)
        wander = partial(self._along_time, Matern12, _SHARE, self._scales(4, 7))
        return {
            offsets: lambda spread: Group(on=text),
            paths: lambda spread: wander(spread) * Group(on=text),
        }

    def _scales(self, steps: float, spans: float) -> LogNormal:
        """Lengthscales from so many steps to so many times the span."""
        return LogNormal.between(min(steps * self._step, self._span / 4), spans * self._span)

    def _along_time(
        self, kind: type[Stationary], share: LogNormal, scales: LogNormal, spread: float
    ) -> Kernel:
        return kind(amplitude=_amplitude(share, spread), lengthscale=as_prior(scales), on=self._on)


def _of_inputs(names: list[str]) -> dict[Option, Term]:
    if not names:
        return {}
    curved = Option("response", "It is a curved function of the other inputs.")
    straight = Option("effects", "The other inputs have straight effects.", _PRESUMED)
    return {curved: lambda spread: Matern52(on=names), straight: lambda spread: Features(on=names)}


def _amplitude(share: LogNormal, spread: float) -> Any:
    return as_prior(share._replace(median=share.median * spread))
