"""The report's figures after the fit itself, most of them ArviZ's."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from bayesgp.checks.examination import Examination
from bayesgp.plots.canvas import plain
from bayesgp.plots.checks import draw_checks
from bayesgp.plots.components import plot_components
from bayesgp.plots.functions import plot_functions
from bayesgp.plots.kernel import plot_kernel
from bayesgp.prediction.draws import replicate
from bayesgp.trace.groups import thetas_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TRACES = 12
_MOST_PAIRED = 5
_REPLICATES = 200


class Exhibit(NamedTuple):
    title: str
    caption: str
    #: None where the plot does not apply; the caption then says why.
    figure: "Figure | None" = None


def exhibits(examination: Examination) -> Iterator[Exhibit]:
    idata, process = examination.idata, examination.fit.process
    measured = np.delete(examination.fit.data.X, process.level_columns, axis=1)
    if len(process.terms) > 1:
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


def _hyperparameters(examination: Examination) -> Iterator[Exhibit]:
    import arviz as az

    idata, fit = examination.idata, examination.fit
    total = fit.process.hyperparameter_count
    if len(fit.thetas) < 20 or not fit.varies or not total:
        yield Exhibit(
            "Hyperparameters",
            "This fit has too few draws of them for trace, pair and prior plots.",
        )
        return
    # One variable for each entry. xarray allows no slash in a name, so it gets a look-alike.
    names = [
        plain(name).replace("/", "∕") for name in fit.process.hyperparameter_names[:_MOST_TRACES]
    ]

    def in_logs(group: str) -> xr.Dataset:
        chains = idata[group].sizes.get("chain", 1)
        thetas = np.maximum(thetas_in(fit.process, idata, group), np.finfo(float).tiny)
        logs = np.log10(thetas).reshape(chains, -1, fit.process.size)
        return az.dict_to_dataset({name: logs[..., k] for k, name in enumerate(names)})

    groups = {name: in_logs(name) for name in ("posterior", "prior")}
    logs = xr.DataTree.from_dict(groups | {"sample_stats": idata["sample_stats"].to_dataset()})

    def scope(count: int) -> str:
        shown = f" These are the first {count} of {total}." * (count < total)
        return f" Axes show log₁₀ of each hyperparameter.{shown}"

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
    if examination.residuals is None or not np.ptp(examination.fit.data.y):
        yield Exhibit("Predictive checks", "They need more rows, or more variation in y.")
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
            _figure(az.plot_loo_pit, idata, size=(9, 3.4)),
        )
    replicates = replicate(idata, draws=_REPLICATES, random_seed=0)
    yield Exhibit(
        "Replicated data sets",
        "The density of y, in black, among those of whole data sets drawn from the posterior.",
        _figure(az.plot_ppc_dist, replicates, size=(9, 3.4)),
    )
    for name, statistic in [("lowest value", "min"), ("highest value", "max"), ("sd", "std")]:
        yield Exhibit(
            f"Replicated {name}",
            f"The {name} of y, as a dot, should lie among those of the replicated data sets.",
            _figure(az.plot_ppc_tstat, replicates, t_stat=statistic, size=(9, 2.2)),
        )
