"""What the reader of a fit's report came for: each input's effect, and a figure of the fit."""

from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
import xarray as xr

from bayesgp.base.arguments import Seed
from bayesgp.prediction.effects import changeable_columns, effects
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: A column with more levels than this labels rows, and nobody compares each with the first.
_MOST_LEVELS = 100


class Answers(NamedTuple):
    """The figure of a fit, and its `usual_effects`."""

    figure: "Figure"
    effects: pd.DataFrame | None


def usual_effects(idata: xr.DataTree, seed: Seed = 0) -> pd.DataFrame | None:
    """`effects` of every input, with its index as columns; None if it has no rows or too many."""
    posterior = Posterior.of(idata)
    columns, levels = changeable_columns(posterior), posterior.seen_levels
    if not columns or any(len(levels.get(k, ())) > _MOST_LEVELS for k in columns):
        return None
    return effects(idata, random_seed=seed).reset_index(allow_duplicates=True)


def effects_in_words(table: pd.DataFrame, idata: xr.DataTree) -> str:
    """What that table shows."""
    posterior = Posterior.of(idata)
    schema = posterior.data.schema
    curve = posterior.structure.observation_model.mu_label(schema)
    return (
        f"How {schema.y_names if posterior.process.outputs.factor else curve} changes with each "
        f"input, on average over the rows, with {100 * table.attrs['ci_prob']:g}% intervals."
    )
