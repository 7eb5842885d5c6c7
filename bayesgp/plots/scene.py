"""What the plots of a fit draw from: predictions on the scale of the data, and the data."""

import copy
import itertools
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arrays import Array, combinations_in
from bayesgp.data.classes import ClassSchema, OrderedSchema
from bayesgp.data.schema import Data
from bayesgp.likelihoods.additive import Noise
from bayesgp.plots.canvas import (
    GREY,
    INK,
    along,
    band,
    centre_line,
    observations,
    plain,
    scale_for_target,
)
from bayesgp.plots.grids import Grids
from bayesgp.prediction.columns import Question
from bayesgp.prediction.moments import summaries
from bayesgp.prediction.new_rows import read_rows
from bayesgp.prediction.relevance import relevance
from bayesgp.process.quantity import MEAN, quantity_of
from bayesgp.trace.groups import pointwise_rows
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Plenty for the eye.
_DRAWS = 100

Kind = Literal[
    "series", "curve", "treatments", "levels", "maps", "against fitted", "components", "slices"
]


class Scene:
    """A trace, its grids, and the rows that are drawn."""

    def __init__(self, idata: xr.DataTree, X: Any, ci_prob: float) -> None:
        self._posterior = posterior = Posterior.of(idata)
        self._model, self._ci_prob = posterior.structure.observation_model, ci_prob
        self.grids = Grids(posterior.process, posterior.data, X, posterior.thetas)
        shown = posterior.data.take(pointwise_rows(len(posterior.data.y)))
        self.schema, self.data = self.grids.schema, replace(shown, X=self.grids.on_map(shown.X))
        self.target = plain(self._model.mu_label(self.schema))
        self.grouping = posterior.process.grouping_columns
        self.modelled, self.link = plain(posterior.structure.modelled), self._model.link
        #: Whether a new y is drawn. It would say nothing of a class, or for unequal exposures.
        self._shows_y = np.array_equal(self.values(self.data), self.data.y)
        self._shows_y &= not isinstance(self.schema, ClassSchema)
        #: The names under which `predict` gives f in y's units, and the centre that is drawn.
        self.curve, self.centre = ("f", "mean") if self.link.is_identity else ("mu", "median")
        if self._model.is_discrete and np.isfinite(self.link.limits).all():
            self.centre = "mean"  # which is the probability that a new trial succeeds

    @cached_property
    def time(self) -> int | None:
        """The column of dates, if it alone is the kernel's, and the mean has other inputs."""
        process, columns = self._posterior.process, self.schema.columns
        if process.kernel is None or process.stream_columns or len(columns) == 1:
            return None
        k, *others = process.kernel.columns or {0}
        return k if columns[k].is_time and not others else None

    @property
    def treatments(self) -> list[int]:
        """Beside random groups, the other columns of levels."""
        is_mixed = self.grouping and not self.grids.outputs
        return [k for k in self.grids.levels if is_mixed and k not in (*self.grouping, self.course)]

    @cached_property
    def course(self) -> int | None:
        """The input along which random groups are followed, such as the week, if one stands out."""
        if not self.grouping:
            return None
        process, X, measured = self._posterior.process, self.data.X, self.grids.measured
        counts = pd.DataFrame(X).groupby(combinations_in(X, self.grouping)).nunique().max()
        moving = np.flatnonzero(counts > 1).tolist()
        of_groups = quantity_of(process, list(process.random_terms)).columns
        choices = [k for k in measured if k in of_groups], moving, measured
        return next((each[0] for each in choices if len(each) == 1), None)

    @property
    def kind(self) -> Kind:
        """The figure that shows this fit."""
        process, grids, measured = self._posterior.process, self.grids, len(self.grids.measured)
        if self.time is not None:
            return "series"
        if measured + len(grids.levels) == 1:
            return "curve"
        if self.treatments and self.course is not None:
            return "treatments"
        if measured == 1:
            return "levels"
        if measured == 2 and grids.levels in ([], grids.outputs):
            return "maps"
        if grids.outputs:
            return "against fitted"
        # No slice shows a term of the kernel that is a surface among further inputs.
        has_surface = measured and any(map(process.is_surface, process.terms))
        return "components" if has_surface else "slices"

    def without_random_terms(self, sweeps: list[Array]) -> list[xr.Dataset]:
        """The curve along each, for a group whose random effects are all 0."""
        process = self._posterior.process
        fixed = quantity_of(process, [MEAN, *(process.terms.keys() - process.random_terms.keys())])
        rows = read_rows(self._posterior, fixed, self.schema.frame(np.vstack(sweeps)), None, {})
        found = summaries(self._posterior, rows, Question(fixed, self._ci_prob), _DRAWS)
        # f is all but symmetric, so its mean stands for its median.
        names = {"lower": "f_lower", "upper": "f_upper", self.centre: "f_mean"}
        inverse = self.link.inverse if self.curve == "mu" else np.asarray
        curves = {
            f"{self.curve}_{new}": ("row", inverse(found[old].to_numpy()))
            for new, old in names.items()
        }
        return _split(found[["f_mean"]].assign(curves), sweeps)

    def along_time(self, ax: "Axes") -> None:
        """Draw the fit at the rows themselves, and at any further ones."""
        assert self.time is not None
        X = np.vstack([self.data.X, self.grids.further])
        X = X[np.argsort(X[:, self.time], kind="stable")]
        self.bands(ax, self.time, X, self.at(X))
        self.points(ax, self.time, self.data)

    def at_level(self, level: Array) -> "Scene":
        """This scene, with only the rows that have these levels."""
        own = copy.copy(self)
        own.data = self.data.take((self.data.X[:, self.grids.levels] == level).all(axis=1))
        row = self.grids.typical.copy()
        row[self.grids.levels] = level
        schema = self.schema.at_row(row)
        own.target = plain(self._model.mu_label(schema))
        own.modelled = plain(self._model.f_label(schema))
        return own

    def centres(self, found: xr.Dataset) -> xr.DataArray:
        return found[f"{self.curve}_{self.centre}"]

    def values(self, rows: Data) -> Array:
        """The rows' y, on the scale of the curves. An ordered class lies between its cutpoints."""
        if isinstance(self.schema, OrderedSchema):
            return self._classes[1][np.searchsorted(self.schema.codes, rows.y)]
        return self._model.y_as_mu(rows)

    @cached_property
    def _classes(self) -> tuple[Array, Array]:
        """The cutpoints of ordered classes, and where each class is drawn."""
        cuts = np.atleast_2d(self._model.reported(self._posterior.thetas)["cutpoints"][1]).mean(0)
        return cuts, np.hstack([cuts[0] - 1, (cuts[1:] + cuts[:-1]) / 2, cuts[-1] + 1])

    def at(self, X: Array, draws: int | str = _DRAWS, with_y: bool = True) -> xr.Dataset:
        f = self._posterior.marginal.solver.f
        rows = read_rows(self._posterior, f, self.schema.frame(X), None, {})
        question = Question(f, self._ci_prob, wants_y=with_y and self._shows_y, is_drawn=True)
        return summaries(self._posterior, rows, question, draws)

    def partial_residuals(self, rows: Data, change: Array) -> Array | None:
        """Each y as it would be if its f changed by so much. Only added noise allows that."""
        if not isinstance(self._model, Noise):
            return None
        return self._model.transform.inverse(self._model.transform.forward(rows.y) + change)

    def at_each(self, sweeps: list[Array], with_y: bool = True) -> list[xr.Dataset]:
        """In one call, which factorises once for all."""
        return _split(self.at(np.vstack(sweeps), with_y=with_y), sweeps)

    def relevance(self) -> pd.DataFrame:
        return relevance(self._posterior.idata, ci_prob=self._ci_prob)

    def bands(self, ax: "Axes", k: int, sweep: Array, found: xr.Dataset) -> None:
        column, is_level = self.schema.columns[k], k in self.grids.levels
        x, mass = along(column, sweep[:, k]), f"{100 * self._ci_prob:g}%"
        if "y_lower" in found:
            band(ax, x, found, "y", is_level, alpha=0.16, label=f"new observation, {mass}")
        band(ax, x, found, self.curve, is_level, alpha=0.35, label=f"function, {mass}")
        centre_line(ax, x, self.centres(found), is_level, label=self.centre)
        self.grids.label(ax.xaxis, k)
        if is_level and column.is_text:
            ax.set_xlim(x.min() - 0.5, x.max() + 0.5)
        ax.set_ylabel(self.target)
        scale_for_target(ax, self.link, self.values(self.data))
        if isinstance(self.schema, OrderedSchema):
            cuts, middles = self._classes
            for cut in cuts:
                ax.axhline(cut, color=GREY, lw=0.6, ls=":", zorder=0)
            ax.update_datalim([(0, middles[0]), (0, middles[-1])], updatex=False)
            names = [plain(str(each)) for each in self.schema.classes]
            ax.secondary_yaxis("right").set_ticks(middles, names)

    def points(self, ax: "Axes", k: int, rows: Data) -> None:
        x = along(self.schema.columns[k], rows.X[:, k])
        bars = rows.row_data.get("noise_sd")
        observations(
            ax,
            x,
            self.values(rows),
            self._model.censoring(rows),
            "data" if bars is None else "data ± 1 sd",
        )
        if bars is not None:
            ax.vlines(x, rows.y - bars, rows.y + bars, INK, lw=0.6, alpha=0.5)


def _split(found: xr.Dataset, sweeps: list[Array]) -> list[xr.Dataset]:
    ends = np.cumsum([0, *map(len, sweeps)])
    return [found.isel(row=slice(*pair)) for pair in itertools.pairwise(ends)]
