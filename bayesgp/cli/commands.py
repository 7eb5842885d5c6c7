"""What each command does. Each returns its exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesgp as bg
from bayesgp.base.arguments import check_count
from bayesgp.base.errors import listing, printable, warn
from bayesgp.checks.examination import Examination
from bayesgp.checks.many import check_each
from bayesgp.cli import results
from bayesgp.cli.forecast_request import ForecastRequest
from bayesgp.cli.models import model_of, run_file
from bayesgp.cli.new_rows import (
    for_each_output,
    inputs_in,
    measured_y,
    outputs_meant,
    rows_of_file,
    rows_of_grid,
    stacked,
)
from bayesgp.cli.observations import by_output, row_columns
from bayesgp.cli.reading import tables
from bayesgp.cli.reading.options import Spelling
from bayesgp.cli.wording import report_in_flags
from bayesgp.data.classes import ClassSchema
from bayesgp.data.containers import as_table
from bayesgp.data.outputs import OUTPUT, OutputSchema
from bayesgp.data.schema import Data
from bayesgp.forecasting.forecast import MOST_STEPS
from bayesgp.model.base import Model
from bayesgp.plots.forecast import plot_forecast
from bayesgp.process.quantity import quantity_of
from bayesgp.report.answers import Answers, effects_in_words, usual_effects
from bayesgp.report.markup import rounded
from bayesgp.report.outlook import Outlook
from bayesgp.report.page import write_page, write_page_of_many
from bayesgp.selection.many import Models
from bayesgp.trace.files import replacing
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior
from bayesgp.trace.summary import dates_in_words, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_SHOWN, _EFFECTS_SHOWN = 12, 40


def fit(options: Namespace) -> int:
    """Fit a model to a file, and write the trace, fitted values, effects, a plot and a report."""
    folder, written = Path(options.out), list(results.OF_FIT)
    with _fitted(model_of(options), options) as idata:
        observed = _observed_table(Posterior.of(idata).data)
        fitted = bg.predict(idata, cores=options.cores).reset_index("row", drop=True)
        _write_table(_beside(observed, fitted), folder / results.FITTED)
        _write_figure(figure := bg.plot_fit(idata), folder / results.FIT_PLOT)
        if (effects := usual_effects(idata, options.seed)) is not None:
            _write_table(effects, folder / results.EFFECTS)
            written.insert(2, results.EFFECTS)
            _say(f"{effects_in_words(effects, idata)}\n")
            _say(
                f"{effects.to_string(index=False, max_rows=_EFFECTS_SHOWN, float_format=rounded)}\n"
            )
        _report(idata, options, None, Answers(figure, effects))
    _say(f"Wrote {', '.join(written)} in {options.out}")
    return 0


def _observed_table(data: Data) -> pd.DataFrame:
    """The inputs, y as the file has it, and whatever a likelihood knows about each row."""
    schema, y = data.schema, data.y
    if isinstance(schema, ClassSchema):
        y = schema.labels_of(y)
    extras = {name: values for name, values in data.row_data.items() if name != "noise_sd"}
    return pd.concat(
        [schema.frame(data.X).assign(**{schema.target: y}), pd.DataFrame(extras)], axis=1
    )


def forecast(options: Namespace) -> int:
    """Choose a model, fit it, and write its forecast, a plot, and a report with a backtest."""
    if options.horizon is None and not options.future:
        raise ValueError("say how far to forecast, with --horizon or --future")
    if options.horizon is not None:
        check_count("horizon", options.horizon, most=MOST_STEPS)
    folder, model = Path(options.out), model_of(options, is_forecast=True)
    request, written = ForecastRequest.of(model, options), list(results.OF_FORECAST)
    with _fitted(model, options) as idata:
        outlook = Outlook(idata, request.rows, request.ci_prob, options.seed, options.cores)
        found = outlook.found[list(dict.fromkeys([*outlook.leading[:3], *outlook.found]))]
        _write_table(_beside(outlook.rows, found), folder / results.FORECAST)
        if options.total is not None:
            totals = outlook.totals(options.total).reset_index(drop=not options.total)
            _write_table(totals, folder / results.TOTALS)
            written.insert(2, results.TOTALS)
        _write_figure(plot_forecast(idata, outlook.rows, found), folder / results.FORECAST_PLOT)
        _report(idata, options, request.testable_horizon(options), outlook)
    _say(f"The forecast, with {100 * request.ci_prob:g}% intervals:")
    shown = outlook.table.to_string(
        index=False, max_rows=_ROWS_SHOWN, na_rep="", float_format=rounded
    )
    _say(f"{shown}\n")
    for table in outlook.usual_totals[:1]:
        median, lower, upper = map(rounded, table.iloc[0][["median", "lower", "upper"]])
        _say(f"In all: median {median}, and {outlook.ci_prob:.0%} between {lower} and {upper}.\n")
    _say(f"Wrote {', '.join(written)} in {options.out}")
    return 0


@contextmanager
def _fitted(model: Model | Models, options: Namespace) -> Iterator[xr.DataTree]:
    """Fit and save, and then surround the writing of the other results."""
    import matplotlib as mpl

    mpl.use("agg")
    with results.reserved(folder := Path(options.out), options.force):
        _say(f"{model}\n")
        idata = bg.fit(
            model,
            options.method,
            draws=options.draws,
            target_accept=options.target_accept,
            cores=options.cores,
            random_seed=options.seed,
        )
        results.save_trace(idata, folder)
        with results.following_trace(folder):
            yield idata


def _write_table(table: pd.DataFrame, target: Path) -> None:
    with replacing(target) as path, path.open("w", encoding="utf-8") as file:
        tables.write_csv(table, file)


def _write_figure(figure: "Figure", target: Path) -> None:
    with replacing(target) as path:
        figure.savefig(path, dpi=150)


def _report(
    idata: xr.DataTree, options: Namespace, horizon: int | None, answer: Outlook | Answers
) -> None:
    """Print the summary and the verdicts, and write the page."""
    in_flags = partial(report_in_flags, has_model_file=bool(options.model))
    if (many := Many.of(idata)) is None:
        _say("\n".join([summary(idata).to_string(), *dates_in_words(idata), ""]))
    if horizon:
        _say("Backtesting: the model is built and fitted again at each origin.\n")
    with replacing(Path(options.out, results.PAGE)) as path:
        if many is None:
            examination = Examination(idata, cores=options.cores, horizon=horizon)
            examination.report = in_flags(examination.report)
            _say(f"{examination.report}\n")
            write_page(examination, answer, path)
        else:
            assert isinstance(answer, Outlook)
            report = in_flags(check_each(many, horizon, 0, options.cores, progressbar=True))
            worst = dict(islice(report.findings.items(), _ROWS_SHOWN))
            _say(f"{report.shown(worst)}\n")
            write_page_of_many(idata, report, answer, path)


def predict(options: Namespace) -> int:
    """Print predictions as CSV, at a file's rows or on a grid. Score them if the file has y."""
    [idata] = _load([options.trace], options.model)
    many, spelling, y = Many.of(idata), Spelling.of(options), None
    posterior = Posterior.of(next(iter(many.traces.values())) if many else idata)
    columns = row_columns(options)
    if options.grid and columns:
        flag = next(iter(columns)).replace("_", "-")
        raise ValueError(f"--{flag} names a column, so it needs a file and not --grid")
    data = posterior.data
    if options.grid:
        table = rows_of_grid(data, options)
    else:
        needed = set(range(len(data.schema.columns)))
        if options.component:
            needed = quantity_of(posterior.process, options.component).columns or needed
        names = [*inputs_in(options.data, data, needed, spelling), *chain(*columns.values())]
        labels = many.labelling.by if many else []
        table = rows_of_file(options.data, list(dict.fromkeys(names)), data, spelling, labels)
    if many and not set(many.labelling.by) <= set(table):
        by = listing(many.labelling.by)
        raise ValueError(f"this trace is of many series: give a file that has {by}")
    outputs = outputs_meant(data.schema, table)
    row_data = {
        name: stacked(by_output([table[column] for column in own], outputs or ["y"]), outputs)
        for name, own in columns.items()
    }
    table = for_each_output(table, outputs)
    if not (options.grid or options.component or options.derivative):
        fits: Any = [(posterior, slice(None))]
        if many:
            places = many.labelling.rows_of(table).items()
            fits = [(Posterior.of(many.traces[label]), rows) for label, rows in places]
        y, masks = measured_y(options.data, fits, spelling, table, row_data, outputs)
        row_data |= masks
    found = bg.predict(
        idata,
        table,
        y=y,
        ci_prob=options.ci_prob,
        component=options.component,
        derivative=options.derivative,
        above=options.above,
        row_data=row_data,
    )
    printed = _beside(table, found)
    with _standard_output() as output:
        tables.write_csv(printed, output, is_shown=output.isatty())
    if isinstance(posterior.data.schema, ClassSchema) and "mu_mean" in found:
        print(f"bayesgp: mu_* is the {found.attrs['mu']}, which y_* codes as 1", file=sys.stderr)
    if classes := found.attrs.get("classes"):
        print(f"bayesgp: {printable(classes)}", file=sys.stderr)
    if y is not None:
        numbers = posterior.data.schema.read_target(as_table(y, "y"), y.index)
        has_limits = any(mask.any() for mask in masks.values())
        is_exact = not (has_limits or isinstance(posterior.data.schema, ClassSchema))
        names_of_y = table[OUTPUT] if isinstance(data.schema, OutputSchema) else [y.name] * len(y)
        for name, own in pd.Series(numbers, y.index).groupby(np.array(names_of_y), sort=False):
            if own.notna().any():
                scores = _scores(own.rename(name), is_exact, printed, found.attrs["ci_prob"])
                print(f"bayesgp: {scores}", file=sys.stderr)
    return 0


def _scores(y: pd.Series, is_exact: bool, printed: pd.DataFrame, ci_prob: float) -> str:
    """Errors and coverage need every y to be an exact number: no limit, and no class."""
    found = printed.loc[y.index, ~printed.columns.duplicated(keep="last")]
    found = found.dropna(subset="log_density")
    y = y[found.index]
    start = f"on the {len(y):,} rows that have {y.name!r}"
    density = f"the mean log density is {found.log_density.mean():.3f}"
    if not is_exact or "y_median" not in found:
        return f"{start}, {density}"
    return (
        f"{start}, the median's mean absolute error is {(y - found.y_median).abs().mean():.4g}, "
        f"{density}, and {100 * ci_prob:g}% intervals cover "
        f"{y.between(found.y_lower, found.y_upper).mean():.1%}"
    )


def check(options: Namespace) -> int:
    """Print the verdicts. The status is 1 if any check fails."""
    [idata] = _load([options.trace], options.model)
    report = bg.check(idata, horizon=options.horizon)
    _say(report_in_flags(report, has_model_file=bool(options.model)))
    return 0 if report.ok else 1


def compare(options: Namespace) -> int:
    """Print the traces' ranking by leave-one-out density."""
    if len(set(options.traces)) < 2:
        raise ValueError("compare needs two or more different traces")
    traces = dict(zip(options.traces, _load(options.traces, options.model), strict=True))
    _say(bg.compare(traces, groups=options.groups).round(2).to_string())
    return 0


@contextmanager
def _standard_output() -> Iterator[IO[str]]:
    """If the reader goes away, as `head` does, the command still finishes its work."""
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _say(message: object) -> None:
    with _standard_output() as output:
        print(printable(str(message)), file=output)


def _load(paths: list[str], model_files: list[str]) -> list[xr.DataTree]:
    traces = [bg.load(path) for path in paths]
    for file in model_files:
        run_file(file)
    return traces


def _beside(table: pd.DataFrame, found: xr.Dataset) -> pd.DataFrame:
    """Every row of the table keeps its place, with empty cells if it had no prediction."""
    for reason in found.attrs.get("missing", "").split("; "):
        if reason and "mu_mean" not in reason:  # `predict` has warned of that
            warn(reason.replace("is NaN", "is left empty"))
    return pd.concat([table, found.reset_coords(drop=True).to_dataframe()], axis=1)
