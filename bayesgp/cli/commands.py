"""What each command does. Each returns its exit status."""

import os
import runpy
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesgp as bg
from bayesgp.base.errors import listing, warn
from bayesgp.checks.examination import Examination
from bayesgp.cli import results
from bayesgp.cli.kernel_text import parse_kernel
from bayesgp.cli.reading import periods, tables
from bayesgp.cli.reading.files import Sheet, read_sheet
from bayesgp.cli.reading.options import Spelling
from bayesgp.cli.wording import report_in_flags
from bayesgp.data.columns import Column
from bayesgp.data.schema import Data, Schema
from bayesgp.kernels.base import Kernel, leaves_of
from bayesgp.model.base import Model
from bayesgp.report.page import write_page
from bayesgp.trace.files import replacing
from bayesgp.trace.posterior import Posterior
from bayesgp.trace.summary import summary

NOISE_MODELS = {"gaussian": None, "student-t": bg.StudentTNoise(), "varying": bg.VaryingNoise()}
_MOST_GRID_POINTS = 1_000_000
_NAMING = "Name the columns with --x and --y, spelt as the model spells them"


def fit(options: Namespace) -> int:
    """Fit a model to a file, and write the trace, the fitted values, a plot and the report."""
    import matplotlib as mpl

    mpl.use("agg")
    if options.seed is not None and options.seed < 0:
        raise ValueError(f"--seed must be 0 or more, not {options.seed}")
    model = _model(options)
    results.prepare(folder := Path(options.out), options.force)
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
        _describe(idata, folder, options.cores, has_model_file=bool(options.model))
    _say(f"Wrote {', '.join(results.NAMES)} in {options.out}")
    return 0


def _describe(idata: xr.DataTree, folder: Path, cores: int | None, has_model_file: bool) -> None:
    """Print the summary and the verdicts, and write the results that follow from the trace."""
    data = Posterior.of(idata).data
    observed = data.schema.frame(data.X).assign(**{data.schema.target: data.y})
    fitted = _beside(observed, bg.predict(idata, cores=cores).reset_index("row", drop=True))
    with replacing(folder / results.FITTED) as path, path.open("w", encoding="utf-8") as file:
        tables.write_csv(fitted, file)
    _say(f"{summary(idata).to_string()}\n")
    examination = Examination(idata, cores=cores)
    examination.report = report_in_flags(examination.report, has_model_file)
    _say(f"{examination.report}\n")
    figure = bg.plot_fit(idata)
    with replacing(folder / results.PLOT) as path:
        figure.savefig(path, dpi=150)
    with replacing(folder / results.PAGE) as path:
        write_page(examination, figure, path)


def predict(options: Namespace) -> int:
    """Print predictions as CSV, at a file's rows or on a grid."""
    [idata] = _load([options.trace], options.model)
    posterior = Posterior.of(idata)
    schema, dates = posterior.process.schema, _date_units(posterior.data)
    if options.grid and options.noise_sd:
        raise ValueError("--noise-sd names a column, so it needs a file and not --grid")
    table = (_grid if options.grid else _new_rows)(schema, dates, options)
    found = bg.predict(
        idata,
        table,
        ci_prob=options.ci_prob,
        component=options.component,
        derivative=options.derivative,
        noise_sd=table[options.noise_sd] if options.noise_sd else None,
    )
    with _standard_output() as output:
        tables.write_csv(_beside(table, found), output)
    return 0


def check(options: Namespace) -> int:
    """Print the verdicts. The status is 1 if any check fails."""
    [idata] = _load([options.trace], options.model)
    report = bg.check(idata)
    _say(report_in_flags(report, has_model_file=bool(options.model)))
    return 0 if report.ok else 1


def compare(options: Namespace) -> int:
    """Print the traces' ranking by leave-one-out density."""
    if len(set(options.traces)) < 2:
        raise ValueError("compare needs two or more different traces")
    traces = dict(zip(options.traces, _load(options.traces, options.model), strict=True))
    _say(bg.compare(traces).round(2).to_string())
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
        print(message, file=output)


def _load(paths: list[str], model_files: list[str]) -> list[xr.DataTree]:
    traces = [bg.load(path) for path in paths]
    for file in model_files:
        _run(file)
    return traces


def _date_units(data: Data) -> dict[str, str | None]:
    """For each input of dates, whether the fit saw only quarters or only weeks."""
    return {
        column.name: periods.unit_of(column.from_numbers(values))
        for column, values in zip(data.schema.columns, data.X.T, strict=True)
        if column.origin
    }


def _new_rows(schema: Schema, dates: dict[str, str | None], options: Namespace) -> pd.DataFrame:
    levels = [column.name for column in schema.columns if column.is_text]
    names = [*schema.names, *filter(None, [options.noise_sd])]
    spelling = _spelling(options)
    return tables.select(read_sheet(options.data, names, spelling), names, spelling, dates, levels)


def _spelling(options: Namespace) -> Spelling:
    flags = {flag.name: getattr(options, flag.name) for flag in fields(Spelling)}
    # Early releases of Python 3.12 parse --missing=-- as an empty list.
    flags["missing"] = ["--" if code == [] else code for code in options.missing]
    return Spelling(**flags)


def _model(options: Namespace) -> Model:
    if (options.x is None) != (options.y is None) or not (options.x or options.model):
        raise ValueError("name the columns with --x and --y, or give --model")
    names = [*(options.x or ()), *filter(None, [options.y, options.noise_sd])]
    if len(set(names)) < len(names):
        raise ValueError("--x, --y and --noise-sd must name different columns, each once")
    if options.extra_noise and not options.noise_sd:
        raise ValueError("--extra-noise adds to error bars: name their column with --noise-sd")
    if options.model:
        return _model_from_file(options, names)

    kernel = bg.Matern52() if options.kernel is None else parse_kernel(options.kernel)
    sheet = read_sheet(options.data, names, spelling := _spelling(options))
    table = tables.select(sheet, names, spelling, levels=_levels(kernel, options.x, sheet))
    noise: Any = NOISE_MODELS[options.noise or "gaussian"]
    if options.noise_sd:
        noise = bg.KnownNoise(table[options.noise_sd], extra=None if options.extra_noise else 0)
    return bg.GP(
        table[options.x],
        table[options.y],
        kernel,
        mean="constant" if options.mean is None else options.mean,
        noise=noise,
        transform=options.transform,
        solver=options.solver or "auto",
    )


def _levels(kernel: Kernel, inputs: list[str], sheet: Sheet) -> set[str]:
    """The inputs to read as text: those that only a Group names, and for a bare Group any words."""
    schema = Schema(tuple(map(Column, inputs)))
    grouped: set[str] = set()
    measured: set[str] = set()
    for leaf in leaves_of(kernel):
        if leaf.on is not None:
            named = (inputs[k] for k in schema.positions(leaf.on))
            (grouped if leaf.compares_levels else measured).update(named)
        elif leaf.compares_levels:
            grouped.update(tables.wordy(sheet, inputs))
    return grouped - measured


def _model_from_file(options: Namespace, names: list[str]) -> Model:
    if options.noise or options.noise_sd:
        raise ValueError("with --model the file sets the noise: leave out --noise and --noise-sd")
    for flag in ("solver", "mean", "transform"):
        if getattr(options, flag) is not None:
            raise ValueError(f"with --model the file sets the {flag}: leave out --{flag}")
    sheet = read_sheet(options.data, names, spelling := _spelling(options))
    names = names or list(filter(None, sheet.cells))
    table = tables.select(sheet, names, spelling, levels=tables.wordy(sheet, names))
    build = _run(options.model).get("build")
    if not callable(build):
        raise ValueError(f"{options.model} has no function build(table)")
    with _blaming(options.model, f"; the table has {listing(table)}. {_NAMING}"):
        model = build(table)
    if not isinstance(model, Model):
        raise ValueError(f"build in {options.model} must return a bg.GP or a bg.LinearModel")
    return model


def _run(path: str) -> dict[str, Any]:
    with _blaming(path):
        return runpy.run_path(path, run_name=Path(path).stem)


@contextmanager
def _blaming(path: str, hint: str = "") -> Iterator[None]:
    """The user's code can raise anything; report it in one line, like our own errors."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        hint = hint if isinstance(error, KeyError | AttributeError) else ""
        message = " ".join([f"{error}{hint}", *getattr(error, "__notes__", [])])
        raise ValueError(f"{path} raised {type(error).__name__}: {message}") from error


def _grid(schema: Schema, dates: dict[str, str | None], options: Namespace) -> pd.DataFrame:
    start, stop, count = options.grid
    if len(schema.columns) != 1 or schema.columns[0].is_text:
        raise ValueError(
            f"--grid serves one measured input; give a file with {listing(schema.names)}"
        )
    if not (count.isdecimal() and 1 <= int(count) <= _MOST_GRID_POINTS):
        raise ValueError(f"--grid needs a COUNT from 1 to {_MOST_GRID_POINTS:,}, not {count!r}")
    [column] = schema.columns
    ends = pd.Series([start, stop], index=["START", "STOP"], name="--grid")
    sheet, unit = Sheet(ends.to_frame()), dates.get(column.name)
    limits = column.to_numbers(tables.convert(ends, sheet, _spelling(options), bool(dates), unit))
    if not np.isfinite(limits).all():
        raise ValueError(f"--grid needs a finite START and STOP, not {start!r} and {stop!r}")
    grid = schema.frame(np.linspace(limits[0], limits[1], int(count))[:, None])
    if column.origin and abs(limits[1] - limits[0]) / int(count) > 1 / 24:
        grid[column.name] = grid[column.name].dt.round("s")
    return grid


def _beside(table: pd.DataFrame, found: xr.Dataset) -> pd.DataFrame:
    """Every row of the table keeps its place, with empty cells if it had no prediction."""
    if "missing" in found.attrs:
        warn(found.attrs["missing"].replace("is NaN", "is left empty"))
    return pd.concat([table, found.reset_coords(drop=True).to_dataframe()], axis=1)
