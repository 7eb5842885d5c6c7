"""A greedy search: take or leave one option at a time, for as long as that raises the score."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesgp.inference.strategy import MOST_METROPOLIS_PARAMETERS
from bayesgp.model.base import Model, contents_of
from bayesgp.runtime.workers import Workers
from bayesgp.selection.evidence import Evidence, evidence_of
from bayesgp.selection.menu import Design, Menu, Option, price_of, toggled

_MOST_ROUNDS = 3
#: An option that has lost or won by this much is not tried again after other changes.
_HOPELESS = 8.0

type Build = Callable[[Design], Model]


class Candidate(NamedTuple):
    """A design that has been scored."""

    design: Design
    model: Model
    evidence: Evidence
    #: The log evidence, less the design's price.
    score: float


def search(
    menu: Menu, transforms: Sequence[Option], build: Build, workers: Workers
) -> list[Candidate]:
    """Every candidate that was scored, the best first."""
    first = build(menu.start)
    best = _candidate(menu.start, first, {}, workers)
    scored = {best.design: best}
    # A model that has grown past the quick sampler's limit costs minutes, for a small gain.
    most = max(MOST_METROPOLIS_PARAMETERS, _size(first))

    def gain_from(option: Option) -> float:
        """Take or leave it, if that is a gain. A design that is not worth scoring gains 0."""
        nonlocal best
        design = toggled(best.design, option)
        if design in scored or _size(model := build(design)) > most:
            return 0.0
        scored[design] = _candidate(design, model, best.evidence.offsets, workers)
        if (gain := np.nan_to_num(scored[design].score - best.score)) > 0:
            best = scored[design]
        return gain

    open_options = [option for option in [*transforms, *menu.options] if not option.is_required]
    for _ in range(_MOST_ROUNDS):
        for option in tuple(open_options):
            gain = gain_from(option)
            if gain < -_HOPELESS or (gain > _HOPELESS and option in best.design):
                open_options.remove(option)
        while new := menu.suggested(best.design, best.model, best.evidence.theta):
            if gain_from(new) <= 0:
                break
    return sorted(scored.values(), key=lambda candidate: -candidate.score)


def supported(menu: Menu, best: Candidate, build: Build, workers: Workers) -> Design:
    """The parts of the best design that the data bear out.

    Each required part is left out in turn, and stays out unless that costs its price. So of two
    parts that can stand in for each other, the later one is kept.
    """
    design, evidence = best.design, best.evidence
    for option in (option for option in menu.options if option.is_required and option.price):
        without = evidence_of(build(design - {option}), evidence.offsets, workers)
        if without.log_value > evidence.log_value - option.price:
            design, evidence = design - {option}, without
    return design


def _candidate(
    design: Design, model: Model, near: Mapping[str, float], workers: Workers
) -> Candidate:
    evidence = evidence_of(model, near, workers)
    return Candidate(design, model, evidence, evidence.log_value - price_of(design))


def _size(model: Model) -> int:
    return contents_of(model).structure.parameters.size
