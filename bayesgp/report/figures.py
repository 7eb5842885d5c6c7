"""The report's figures after the fit itself, most of them ArviZ's."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from bayesgp.checks.examination import Examination
from bayesgp.data.classes import ClassSchema
from bayesgp.parameters.support import POSITIVE
from bayesgp.plots.canvas import plain
from bayesgp.plots.checks import draw_checks
from bayesgp.plots.components import plot_components
from bayesgp.plots.functions import plot_functions
from bayesgp.plots.grids import Grids
from bayesgp.plots.kernel import plot_kernel
from bayesgp.plots.scene import Scene
from bayesgp.prediction.draws import replicate
from bayesgp.prediction.moments import interval_mass
from bayesgp.trace.groups import pointwise_rows, thetas_in
from bayesgp.trace.labels import SAMPLE_DIMS, draws_in
from bayesgp.trace.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TRACES = 12
_MOST_PAIRED = 5
_REPLICATES = 200
_PER_ROW = 3
#: A level with fewer rows has no distribution to show.
_LEAST_LEVEL_ROWS = 3
#: Beyond this, hardly two rows share a count.
_MOST_ROOTOGRAM_COUNT = 300


class Exhibit(NamedTuple):
    """One section of the report."""

    title: str
    caption: str
    #: None where the plot does not apply; the caption then says why.
    figure: "Figure | None" = None


def of_function(examination: Examination) -> Iterator[Exhibit]:
    """The sections about f that follow the fit itself, drawn as they are asked for."""
    idata, process = examination.idata, examination.posterior.process
    measured = np.delete(examination.posterior.data.X, process.level_columns, axis=1)
    is_drawn = Scene(idata, None, interval_mass(None)).kind == "components"
    if (len(process.terms) > 1 or len(process.mean_columns) > 1) and process.terms and not is_drawn:
        yield Exhibit(
            "Components",
            "The terms add up to f. They can trade a level or a slow drift, so each is less "
            "certain than their sum.",
            plot_components(idata),
        )
    if measured.shape[1] == 1 and np.ptp(measured):
        yield Exhibit(
            "Posterior functions",
            "Each curve is one function that could have made the data.",
            plot_functions(idata, random_seed=0),
        )
    if measured.size:
        caption = "How the covariance of f falls with distance."
        yield Exhibit("The kernel", caption, plot_kernel(idata))


def diagnostics(examination: Examination) -> Iterator[Exhibit]:
    """The sections about the checks and the sampler."""
    yield Exhibit(
        "The checks",
        "Blue is the data. Grey bands hold 95% of the data sets replicated from the model, point "
        "by point, and dashed lines are limits.",
        draw_checks(examination, per_row=2),
    )
    yield from _hyperparameters(examination)
    yield from _predictive_checks(examination)


def _figure(plot: Any, *arguments: Any, size: tuple[float, float], **options: Any) -> "Figure":
    layout = {"figsize": size, "layout": "constrained"}
    drawn = plot(*arguments, backend="matplotlib", figure_kwargs=layout, **options)
    return drawn.viz["figure"].item()


def _panels_of(plot: Any, replicates: xr.DataTree, height: float, **options: Any) -> "Figure":
    """A panel for each variable of the replicates, in rows of this height."""
    rows = -(-len(replicates["observed_data"].data_vars) // _PER_ROW)
    return _figure(plot, replicates, size=(9, height * rows), col_wrap=_PER_ROW, **options)


def _as_variable(name: str) -> str:
    """xarray allows no slash in a name, so it gets a look-alike."""
    return name.replace("/", "∕")


def _hyperparameters(examination: Examination) -> Iterator[Exhibit]:
    import arviz as az

    idata, posterior = examination.idata, examination.posterior
    total = len(posterior.parameters.hyperparameters)
    if len(posterior.thetas) < 20 or not posterior.varies or not total:
        yield Exhibit(
            "Hyperparameters",
            "This fit has too few draws of them for trace, pair and prior plots.",
        )
        return
    entries = posterior.parameters.hyperparameter_names[:_MOST_TRACES]
    names = [_as_variable(plain(entry)) for entry in entries]
    is_logged = [
        entry.support.is_positive for entry in posterior.parameters.hyperparameters[:_MOST_TRACES]
    ]

    def in_logs(group: str) -> xr.Dataset:
        chains = (draws := draws_in(idata, group)).sizes["chain"]
        thetas = thetas_in(posterior.parameters.without_latent, draws)[:, : len(names)]
        shown = np.where(is_logged, POSITIVE.unconstrain(thetas) / np.log(10), thetas)
        return az.dict_to_dataset(
            dict(zip(names, shown.T.reshape(len(names), chains, -1), strict=True))
        )

    groups = {name: in_logs(name) for name in ("posterior", "prior")}
    stats = draws_in(idata, "sample_stats")
    if all(stats.sizes[dim] == groups["posterior"].sizes[dim] for dim in SAMPLE_DIMS):
        groups["sample_stats"] = stats.assign_coords(groups["posterior"].coords)  # for divergences
    logs = xr.DataTree.from_dict(groups)

    def scope(count: int) -> str:
        shown = f" These are the first {count} of {total}." if count < total else ""
        as_given = [
            name for name, logged in zip(names[:count], is_logged, strict=False) if not logged
        ]
        but = f", but {', '.join(as_given)} as it is" if as_given else ""
        return f" Axes show log₁₀ of each hyperparameter{but}.{shown}"

    yield Exhibit(
        "Traces",
        "The chains should overlap, and look like noise." + scope(len(names)),
        _figure(az.plot_trace_dist, logs, size=(9, 0.5 + 1.5 * len(names))),
    )
    if len(paired := names[:_MOST_PAIRED]) > 1:
        yield Exhibit(
            "Pairs",
            "A ridge means that the data know a combination better than its parts."
            + scope(len(paired)),
            _figure(az.plot_pair, logs, var_names=paired, size=(9, 8)),
        )
    yield Exhibit(
        "Prior and posterior",
        "Where the two are alike, the data have said little." + scope(len(names)),
        _figure(az.plot_prior_posterior, logs, col_wrap=3, size=(9, 2.4 * -(-len(names) // 3))),
    )


def _predictive_checks(examination: Examination) -> Iterator[Exhibit]:
    import arviz as az

    idata = examination.idata
    if examination.residuals is None or not np.ptp(examination.posterior.data.y):
        yield Exhibit("Predictive checks", "They need more rows, or more variation in y.")
        return
    model, data = examination.posterior.structure.observation_model, examination.posterior.data
    if reason := model.why_without("draws"):
        yield Exhibit("Predictive checks", f"There are none, because {reason}.")
        return
    if model.censoring(data).any():
        caption = "Replicates are of the true values, which cannot be set beside the limits."
        yield Exhibit("Predictive checks", caption)
        return
    if model.has_mass_at(data.y).any():
        yield from _for_tied_values(examination)
        return
    if examination.pareto_k is None:
        yield Exhibit(
            "Leave-one-out PIT",
            "ArviZ's plot needs draws of the hyperparameters and their leave-one-out terms. The "
            "calibration panel above shows the same thing without them.",
        )
    else:
        yield Exhibit(
            "Leave-one-out PIT",
            "For a calibrated model the line stays near zero.",
            _figure(az.plot_loo_pit, examination.posterior.left_out(), size=(9, 3.4)),
        )
    replicates = _by_level(
        replicate(idata, draws=_REPLICATES, random_seed=0), examination.posterior
    )
    yield Exhibit(
        "Replicated data sets",
        "The distribution of y, in black, among those of whole data sets drawn from the posterior.",
        _panels_of(az.plot_ppc_dist, replicates, height=3.4),
    )
    yield from _statistics(replicates, {"lowest value": "min", "highest value": "max", "sd": "std"})


def _by_level(replicates: xr.DataTree, posterior: Posterior) -> xr.DataTree:
    """The replicates with a variable for each output or level, if one axis cannot show them all."""
    grids, X = Grids(posterior.process, posterior.data), posterior.data.X
    if not grids.are_apart:
        return replicates
    columns = grids.outputs or grids.levels
    codes = X[pointwise_rows(len(X))][:, columns]
    rows = {
        _as_variable(grids.name(columns, level)): own
        for level in grids.combinations(columns, grids.most_panels)
        if len(own := np.flatnonzero((codes == level).all(axis=1))) >= _LEAST_LEVEL_ROWS
    }

    def split(y: xr.DataArray) -> xr.Dataset:
        parts = enumerate(rows.items())
        return xr.Dataset({n: y.isel(row=own).rename(row=f"row{k}") for k, (n, own) in parts})

    groups = {name: split(replicates[name].y) for name in ("observed_data", "posterior_predictive")}
    return xr.DataTree.from_dict(groups) if rows else replicates


def _for_tied_values(examination: Examination) -> Iterator[Exhibit]:
    """Counts, classes and exact zeros suit neither a smooth density nor ArviZ's PIT."""
    import arviz as az

    replicates = replicate(examination.idata, draws=_REPLICATES, random_seed=0)
    if examination.reliability is not None:
        # Leave-one-out draws are the fairer test, since they have not seen their own rows.
        has_own = "posterior_predictive" in examination.idata.children
        yield Exhibit(
            "Reliability",
            "How often the class occurs, against its predicted probability. The diagonal should "
            "lie within the band.",
            _figure(az.plot_ppc_pava, examination.idata if has_own else replicates, size=(9, 4.5)),
        )
        return
    y, model = examination.posterior.data.y, examination.posterior.structure.observation_model
    if model.is_discrete and y.min() >= 0 and 1 < y.max() <= _MOST_ROOTOGRAM_COUNT:
        figure = _figure(az.plot_ppc_rootogram, replicates, size=(9, 3.8))
        ax, schema = figure.axes[0], examination.posterior.data.schema
        if isinstance(schema, ClassSchema):
            ax.set_xticks(schema.codes, [plain(str(each)) for each in schema.classes])
            ax.set_xlim(schema.codes[0] - 0.5, schema.codes[-1] + 0.5)
            ax.set_xlabel(plain(schema.target))
        else:
            ax.set_xlim(-1, 1.2 * y.max() + 2)
        caption = "How many rows have each value, in black, among the intervals of the replicates."
        yield Exhibit("Rootogram", caption, figure)
    yield from _statistics(replicates, {"highest value": "max", "sd": "std"})


def _statistics(replicates: xr.DataTree, statistics: dict[str, str]) -> Iterator[Exhibit]:
    import arviz as az

    for name, statistic in statistics.items():
        title = f"Replicated {name}"
        # A count often reaches its trials in every replicate, which leaves nothing to draw.
        varying = [
            str(variable)
            for variable, y in replicates["posterior_predictive"].data_vars.items()
            if np.ptp(getattr(y, statistic)(set(y.dims) - set(SAMPLE_DIMS)).values)
        ]
        if not varying:
            yield Exhibit(title, f"Every replicated data set has the same {name}.")
            continue
        yield Exhibit(
            title,
            f"The {name} of y, as a dot, should lie among those of the replicated data sets.",
            _panels_of(az.plot_ppc_tstat, replicates, 2.2, t_stat=statistic, var_names=varying),
        )
