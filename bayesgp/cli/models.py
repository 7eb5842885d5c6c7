"""From the flags, or from a file of Python, to a model."""

import runpy
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

import bayesgp as bg
from bayesgp.base.errors import listing
from bayesgp.cli.kernel_text import parse_kernel
from bayesgp.cli.observations import by_output, likelihood_and_y, refuse_clashes, row_columns
from bayesgp.cli.reading import tables
from bayesgp.cli.reading.files import Sheet, read_sheet
from bayesgp.cli.reading.header import with_date_joined
from bayesgp.cli.reading.options import Spelling
from bayesgp.data.columns import Column
from bayesgp.data.outputs import OUTPUT
from bayesgp.data.schema import Schema
from bayesgp.inference.strategy import Options
from bayesgp.kernels.base import Kernel, leaves_of
from bayesgp.model.base import Model
from bayesgp.model.from_formula import Formula

NOISE_MODELS = {
    "gaussian": None, "student-t": bg.StudentTNoise(), "varying": bg.VaryingNoise(), "0": 0,
}  # fmt: skip
_OF_SHAPE = "classes", "slope", "increasing", "decreasing"
_NAMING = "Name the columns with --x and --y, spelt as the model spells them"


def model_of(options: Namespace, is_forecast: bool = False) -> Any:
    """The model that the flags describe, of the file that they name; or one for each series."""
    Options(options.method, options.draws)  # before any time goes on choosing a model
    if options.seed is not None and options.seed < 0:
        raise ValueError(f"--seed must be 0 or more, not {options.seed}")
    formula = options.formula and _read_formula(options)
    if is_forecast and options.x and not (options.model or formula):
        options.x = with_date_joined(options.x)
    if (options.x is None) != (options.y is None) or not (options.x or options.model):
        raise ValueError("name the columns with --x and --y, or give --formula or --model")
    of_series = _of_series(options) if is_forecast else {"by": []}
    if options.x:
        options.x = options.x + [name for name in of_series.get("by", ()) if name not in options.x]
    names = [*(options.x or ()), *(options.y or ()), *chain(*row_columns(options).values())]
    slopes = dict(options.slope or ())
    names += slopes.values()
    if len(set(names)) < len(names) or len(slopes) < len(options.slope or ()):
        raise ValueError("--x, --y and the other flags must name different columns, each once")
    if options.extra_noise and not options.noise_sd:
        raise ValueError("--extra-noise adds to error bars: name their column with --noise-sd")
    if options.model:
        return _model_from_file(options, names)

    refuse_clashes(options)
    is_chosen = (
        is_forecast and not formula if options.kernel is None else options.kernel.strip() == "auto"
    )
    kernel = None if is_chosen or options.kernel is None else parse_kernel(options.kernel)
    sheet = read_sheet(options.data, names, spelling := Spelling.of(options))
    others = [name for name in names if name not in options.y]
    levels = _levels(kernel, is_chosen, options, sheet) | set(of_series.get("by", ()))
    if formula:
        levels |= formula.only_levels | set(tables.wordy(sheet, options.x))
    table = tables.select(sheet, others, spelling, levels=levels)
    likelihood, y = likelihood_and_y(options, sheet)
    noise = _noise(options, table)
    flags = {"kernel": kernel, "noise": noise, "mean": options.mean, "solver": options.solver}
    flags |= {"likelihood": likelihood, "real_values": options.real or None}
    flags |= {"increasing": options.increasing, "decreasing": options.decreasing}
    flags["slopes"] = {name: table.pop(column) for name, column in slopes.items()} or None
    flags["slope_noise"] = 0 if slopes and options.noise == "0" else None
    given = {name: value for name, value in flags.items() if value is not None}
    if options.transform:
        given["transform"] = None if options.transform == "none" else options.transform
    if options.likelihood == "gaussian":
        given["likelihood"] = None
    X = table.drop(columns=options.noise_sd or [])
    if formula:
        return bg.from_formula(options.formula, X.assign(**{formula.response: y}), **given)
    return bg.auto_gp(X, y, **of_series, **given) if is_chosen else bg.GP(X, y, **given)


def _read_formula(options: Namespace) -> Formula:
    """Read `--formula`, and fill in the flags that name its columns."""
    formula = Formula.of(options.formula)
    for flag in ("x", "y", "mean", *["transform"] * bool(formula.transform)):
        if getattr(options, flag) is not None:
            raise ValueError(f"--formula says that already: leave out --{flag}")
    if formula.exposure and options.likelihood not in ("poisson", "negative-binomial"):
        raise ValueError("an offset needs --likelihood poisson or negative-binomial")
    options.x = list(dict.fromkeys(filter(None, [*formula.inputs, options.noise_by])))
    options.y, options.exposure = [formula.response], options.exposure or formula.exposure
    return formula


def _of_series(options: Namespace) -> dict[str, Any]:
    """The arguments that only `auto_gp` takes."""
    periods = options.periods and [_duration(each) for each in options.periods]
    given = {"by": options.by, "holidays": options.holidays, "periods": periods}
    given = {name: value for name, value in given.items() if value is not None}
    if given and (options.model or options.formula or (options.kernel or "auto").strip() != "auto"):
        raise ValueError(
            f"--{next(iter(given))} is for a model that is chosen: leave out the kernel"
        )
    return given


def _duration(period: str | float) -> Any:
    try:
        return pd.Timedelta(period) if isinstance(period, str) else period
    except ValueError:
        raise ValueError(
            f"--periods takes numbers, or such as 14D or 12h, not {period!r}"
        ) from None


def _noise(options: Namespace, table: pd.DataFrame) -> Any:
    bars = options.noise_sd and by_output([table[name] for name in options.noise_sd], options.y)
    if options.noise_by is None:
        if options.noise_sd:
            return bg.KnownNoise(bars, extra=None if options.extra_noise else 0)
        return NOISE_MODELS[options.noise or "gaussian"]
    if options.noise_by not in options.x or options.noise not in (None, "gaussian"):
        raise ValueError("--noise-by takes one of the columns of --x, and needs Gaussian noise")
    return bg.GroupNoise(options.noise_by, error_bars=bars)


def _levels(kernel: Kernel | None, is_chosen: bool, options: Namespace, sheet: Sheet) -> set[str]:
    """The inputs to read as text: those named only for their levels, and maybe any words."""
    inputs = [*options.x, *([OUTPUT] if len(options.y) > 1 else [])]
    schema, leaves = Schema(tuple(map(Column, inputs))), leaves_of(kernel) if kernel else []
    grouped: set[str] = {options.noise_by} - {None}
    measured: set[str] = set()
    for leaf in (leaf for leaf in leaves if leaf.on is not None):
        named = schema.names_at(schema.positions(leaf.on))
        (grouped if leaf.compares_levels else measured).update(named)
    has_bare_group = any(leaf.compares_levels and leaf.on is None for leaf in leaves)
    if is_chosen or has_bare_group or options.mean == "linear":
        grouped.update(tables.wordy(sheet, options.x))
    return grouped - measured


def _model_from_file(options: Namespace, names: list[str]) -> Model:
    if options.noise or options.noise_sd or options.noise_by:
        raise ValueError(
            "with --model the file sets the noise: leave out --noise, --noise-sd and --noise-by"
        )
    for flag in ("solver", "mean", "transform", "likelihood", "exposure", "trials", *_OF_SHAPE):
        if getattr(options, flag) is not None:
            raise ValueError(f"with --model the file sets the {flag}: leave out --{flag}")
    sheet = read_sheet(options.data, names, spelling := Spelling.of(options))
    names = names or list(filter(None, sheet.cells))
    table = tables.select(sheet, names, spelling, levels=tables.wordy(sheet, names))
    build = run_file(options.model).get("build")
    if not callable(build):
        raise ValueError(f"{options.model} has no function build(table)")
    with _blaming(options.model, f"; the table has {listing(table)}. {_NAMING}"):
        model = build(table)
    if not isinstance(model, Model):
        raise ValueError(f"build in {options.model} must return a bg.GP or a bg.LinearModel")
    return model


def run_file(path: str) -> dict[str, Any]:
    """Run the user's Python, and return the names that it defines."""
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
