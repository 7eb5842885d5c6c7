"""From a GP's argument `mean` to its linear part and the user's own means, with their priors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arguments import check_choice, check_positive, is_number
from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.errors import listing
from bayesgp.basis.base import Basis, Joined
from bayesgp.basis.feature_map import FeatureMap
from bayesgp.basis.levels import Levels, level_columns_of, with_levels_of_text
from bayesgp.data.containers import is_several, unit_of, unwrap
from bayesgp.data.factor import Factor
from bayesgp.data.outputs import OutputSchema
from bayesgp.data.schema import Data
from bayesgp.data.units import converted
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Declarations
from bayesgp.parameters.spread import Spread
from bayesgp.process.linear_part import LinearPart
from bayesgp.process.mean import BoundMean, Mean, bind_means, summands
from bayesgp.process.outputs import PerOutput

#: A free mean's reach is judged from this many prior draws, at this many rows.
_MEAN_DRAWS, _MEAN_ROWS = 100, 2_000


class BoundMeanParts(NamedTuple):
    """A GP's mean, and the size of what it leaves for the kernel and the noise to explain."""

    linear: LinearPart
    means: tuple[BoundMean, ...]
    spread: Spread


def basis_for_linear(mean: Any, data: Data, in_groups: set[int]) -> Any:
    """The argument `mean`, where "linear" has become the basis that it stands for."""
    if isinstance(mean, str) and mean == "linear":
        return with_levels_of_text(None, data.schema, data.X, in_groups)
    return mean


def bind_mean(
    mean: Any, mean_scale: float | None, data: Data, spread: Spread, declarations: Declarations
) -> BoundMeanParts:
    """Bind a GP's `mean` to the data. Default priors follow the spread of a guess of f."""
    if isinstance(mean, type):
        raise TypeError(f"mean must be an object and not its class: write {mean.__name__}(...)")
    if isinstance(mean, Mean):
        return _with_own_means(summands(mean), mean_scale, data, spread, declarations)
    if unit_of(mean) is not None and not is_several(mean):
        mean = float(converted("mean", *unwrap(mean, "mean"), data.schema.target_unit))
    if is_number(mean):
        if mean_scale is not None or not np.isfinite(mean):
            raise ValueError("a fixed mean is a finite number, and takes no mean_scale")
        return BoundMeanParts(LinearPart(float(mean)), (), spread.about(float(mean)))
    if not isinstance(mean, Basis):
        check_choice(
            "mean, unless it is a basis, a Mean or a number,", mean, ["constant", "linear"]
        )
    basis, spread = mean if isinstance(mean, Basis) else None, spread.about_its_mean()
    if _has_mean_for_each_output(basis, data, spread.outputs):
        return _for_each_output(basis, mean_scale, data, spread)
    has_intercept = basis is None or all(part.takes_intercept for part in basis.joined_parts())
    own = spread if has_intercept else spread.about(0.0)
    linear = _linear_part(basis, has_intercept, mean_scale, data, own.centre, lambda: own.whole)
    return BoundMeanParts(linear, (), spread)


def _has_mean_for_each_output(basis: Basis | None, data: Data, outputs: Factor | None) -> bool:
    """A y of several columns has; and so has a `Coregion`, if the mean is its column's `Levels`."""
    if outputs is None:
        return False
    is_their_levels = level_columns_of([basis], data.schema, Levels) == [outputs.column]
    return is_their_levels or isinstance(data.schema, OutputSchema)


def _for_each_output(
    basis: Basis | None, mean_scale: float | None, data: Data, spread: Spread
) -> BoundMeanParts:
    """Outputs may be in different units, so their levels are not exchangeable as offsets are."""
    factor = spread.outputs
    assert factor is not None
    spread = replace(spread, offsets=tuple(dict.fromkeys([(factor.column,), *spread.offsets])))
    parts = basis.joined_parts() if basis else ()
    others = [
        part for part in parts if level_columns_of([part], data.schema, Levels) != [factor.column]
    ]
    each = _linear_part(
        Joined(*others) if others else None, True, mean_scale, data, 0.0, lambda: 1.0
    )
    centres, spreads = np.zeros(len(factor)), np.ones(len(factor))
    if mean_scale is None:
        centres, spreads = spread.means_of(factor), spread.by_level(factor)
    own: dict[str, Any] = {
        "factor": factor,
        "centres": tuple(centres.tolist()),
        "spreads": tuple(spreads.tolist()),
    }
    return BoundMeanParts(PerOutput(**vars(each), **own), (), spread)


def _with_own_means(
    parts: Sequence[Mean | Basis],
    mean_scale: float | None,
    data: Data,
    spread: Spread,
    declarations: Declarations,
) -> BoundMeanParts:
    means = bind_means(
        [part for part in parts if isinstance(part, Mean)], data.schema, declarations
    )
    thetas, bases = (
        declarations.draw(_MEAN_DRAWS),
        [part for part in parts if isinstance(part, Basis)],
    )
    y, is_free = spread.values, thetas.size > 0
    rows = evenly_spaced(len(y), min(len(y), _MEAN_ROWS) if is_free else len(y))
    left = y[rows] - sum(_finite_values(mean, thetas, data, rows) for mean in means)
    left = left[np.isfinite(left).all(axis=1)]
    basis = Joined(*bases) if bases else None
    has_intercept = basis is not None and FeatureMap.has_ones(basis, data.schema, data.X)

    centre = float(np.median(left.mean(axis=1))) if has_intercept else 0.0
    # A fixed mean is simply taken from y. What a free one will leave is unknown, but less than y's.
    spread = spread.about_its_mean() if is_free else replace(spread, values=left[0], centre=centre)
    if basis is None:
        if mean_scale is not None:
            raise ValueError("mean_scale is for a basis's coefficients, and this mean has none")
        return BoundMeanParts(LinearPart(), means, spread)
    # The coefficients' prior must not forbid values that the mean's own priors allow.
    reach = is_free * float(np.quantile(np.sqrt(np.mean((left - centre) ** 2, axis=1)), 0.9))
    linear = _linear_part(
        basis, has_intercept, mean_scale, data, centre, lambda: max(spread.whole, reach)
    )
    return BoundMeanParts(linear, means, spread)


def _finite_values(mean: BoundMean, thetas: Array, data: Data, rows: Array) -> Array:
    """The mean at these rows for each θ, once some θ is known to make it finite at all the rows."""
    values = mean.at(thetas, data.X[rows])
    best = np.isfinite(values).sum(axis=1).argmax()
    if not (is_finite := np.isfinite(mean.at(thetas[[best]], data.X)[0])).all():
        raise ValueError(f"{mean.title} is not finite in rows {listing(data.labels[~is_finite])}")
    return values


def _linear_part(
    basis: Basis | None,
    has_intercept: bool,
    mean_scale: float | None,
    data: Data,
    centre: float,
    spread: Callable[[], float],
) -> LinearPart:
    """Coefficients with the prior N(0, mean_scale²), or by default a wide one about `centre`."""
    adapt = mean_scale is None
    if adapt:
        offset, scale = centre, default_priors.MEAN_WIDTH * spread()
    else:
        offset, scale = 0.0, check_positive("mean_scale", mean_scale)
    if basis is None:
        return LinearPart(offset, scale)
    features = FeatureMap.build(
        basis,
        data.schema,
        data.X,
        weight_cov=None,
        adapt=adapt,
        centred=adapt and has_intercept,
        drop_ones=True,
    )
    feature_scale = scale * features.effects**0.5 if adapt else scale
    return LinearPart(offset, scale if has_intercept else None, features, feature_scale)
