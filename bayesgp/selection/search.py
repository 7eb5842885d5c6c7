"""A greedy search: take or leave one option at a time, for as long as that raises the score."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesgp.inference.strategy import MOST_METROPOLIS_PARAMETERS
from bayesgp.model.base import Model, contents_of
from bayesgp.runtime.workers import Workers
from bayesgp.selection.evidence import Evidence, evidence_of
from bayesgp.selection.menu import Design, Menu, Option, toggled

_MOST_ROUNDS = 3
#: An option that has lost or won by this much is not tried again after other changes.
_HOPELESS = 8.0


class Candidate(NamedTuple):
    """A design that has been scored."""

    design: Design
    evidence: Evidence
    #: The log evidence, less the design's price.
    score: float


def search(
    menu: Menu, transforms: Sequence[Option], build: Callable[[Design], Model], workers: Workers
) -> list[Candidate]:
    """Every candidate that was scored, the best first."""
    scored: dict[Design, Candidate] = {}

    def score(design: Design, model: Model, near: Mapping[str, float]) -> Candidate:
        evidence = evidence_of(model, near, workers)
        scored[design] = Candidate(design, evidence, evidence.log_value - menu.price(design))
        return scored[design]

    best = score(menu.start, first := build(menu.start), {})
    # A model that has grown past the quick sampler's limit costs minutes, for a small gain.
    most = max(MOST_METROPOLIS_PARAMETERS, _size(first))
    open_options = [option for option in [*transforms, *menu.options] if not option.is_required]
    for _ in range(_MOST_ROUNDS):
        for option in tuple(open_options):
            if (design := toggled(best.design, option)) in scored:
                continue
            if _size(model := build(design)) > most:
                continue
            gain = np.nan_to_num(score(design, model, best.evidence.offsets).score - best.score)
            if gain < -_HOPELESS or (gain > _HOPELESS and option in design):
                open_options.remove(option)
            if gain > 0:
                best = scored[design]
    for null in menu.nulls:
        for design in dict.fromkeys([frozenset([null]), best.design & {*transforms} | {null}]):
            score(design, build(design), {})
    return sorted(scored.values(), key=lambda candidate: -candidate.score)


def _size(model: Model) -> int:
    return contents_of(model).structure.parameters.size
