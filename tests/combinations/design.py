"""A covering design: few models, among which every two features that go together meet once."""

from itertools import combinations, product

import numpy as np

from tests.combinations.features import AXES, FEATURES

_CANDIDATES = 12

#: From each pair of features that do not go together to the words of their error.
REFUSED = {
    frozenset([name, other]): words
    for name, feature in FEATURES.items()
    for words, others in feature.refused_with.items()
    for other in others
}
PAIRS = {
    frozenset(pair) for axes in combinations(AXES.values(), 2) for pair in product(*axes)
} - set(REFUSED)
#: EP needs numerical integrals for these, or many sweeps.
_ITERATED = ["Binomial", "Gamma", "Tweedie", "Beta", "Ordinal", "own likelihood", "monotone"]
#: These double a model's time, so it has one only if that covers more.
_SLOW = {"nuts", "vecchia", "inducing", "outputs", "measured slopes", "monotone"}
#: These pairs take tens of seconds to fit, and two of them together take minutes. So each has a
#: model to itself, in `make study`.
_DEAR = {
    frozenset(pair)
    for pair in [
        *product(["weight_space"], ["two inputs", "VaryingNoise"]),
        *product(_ITERATED, ["nuts", "inducing", "weight_space"]),
        *product(_ITERATED, ["auto_gp", "ChangePoint", "free order"]),
        *product(["monotone"], ["metropolis", "mcmc", "mixed priors"]),
    ]
}


def pairs_in(names):
    return set(map(frozenset, combinations(names, 2)))


def _candidate(first, worth, rng):
    """From these features on, each other axis in turn adds the feature that is worth the most."""
    chosen, avoided = list(first), _DEAR.union(REFUSED) - pairs_in(first)
    for k in rng.permutation(len(axes := list(AXES.values()))):
        if axes[k].keys().isdisjoint(first):
            options = [str(name) for name in rng.permutation(list(axes[k]))]
            options = [n for n in options if pairs_in([*chosen, n]).isdisjoint(avoided)]
            chosen.append(max(options, key=lambda name: worth([*chosen, name])))
    return tuple(name for name in FEATURES if name in chosen)


def _cover(wanted, covered_by, rng):
    """Greedy rows, until they cover all of `wanted`, which holds sets of features."""
    wanted = set(wanted)

    def worth(names):
        return len(wanted & covered_by(names)), -len(_SLOW.intersection(names))

    while wanted:
        urgent = sorted(map(sorted, wanted & _DEAR or wanted))
        first = urgent[rng.integers(len(urgent))]
        candidates = (_candidate(first, worth, rng) for _ in range(_CANDIDATES))
        yield (best := max(candidates, key=worth))
        wanted -= covered_by(best)


def _singles(names):
    return {frozenset([name]) for name in names}


def _design():
    rng = np.random.default_rng(0)
    first = list(_cover(_singles(FEATURES), _singles, rng))
    return first, list(_cover(PAIRS.difference(*map(pairs_in, first)), pairs_in, rng))


#: The first rows hold every feature, and the others complete the pairs.
FIRST_ROWS, OTHER_ROWS = _design()
