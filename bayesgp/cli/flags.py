"""The commands' flags."""

import argparse
import math
import re
from contextlib import suppress
from typing import Any, NoReturn

from bayesgp import __version__

# These are spelt out, so that help need not wait for PyMC. A test holds each to what it stands for.
METHODS = "mcmc", "nuts", "metropolis", "map", "laplace"
SOLVERS = "auto", "dense", "state_space", "weight_space", "vecchia", "inducing"
NOISE_MODELS = "gaussian", "student-t", "varying", "0"
LIKELIHOODS = (
    *("gaussian", "censored", "poisson", "negative-binomial", "bernoulli", "binomial"),
    *("gamma", "tweedie", "beta", "ordinal"),
)
ORDERS, UNITS, NO_HEADER = ("dmy", "mdy", "ymd"), ("month", "quarter", "week"), "none"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Before Python 3.14, argparse takes a value such as -1e30 or -99,99 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def command_parser() -> _Parser:
    parser = _Parser(prog="bayesgp", description="Fully Bayesian Gaussian-process regression.")
    parser.add_argument("--version", action="version", version=f"bayesgp {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    fit = subparsers.add_parser("fit", help="fit a model to a table", allow_abbrev=False)
    _add_fitting_flags(fit)

    forecast = subparsers.add_parser(
        "forecast", help="choose a model of a series, test it and forecast", allow_abbrev=False
    )
    _add_fitting_flags(forecast)
    forecast.add_argument(
        "--horizon", type=int, metavar="COUNT", help="of steps; by default, --future's"
    )
    forecast.add_argument("--step", type=_step, help="for uneven times: a number, or D, W, MS")
    forecast.add_argument("--future", metavar="FILE", help="the other inputs, a row for each step")
    forecast.add_argument("--ci-prob", type=float, help="the intervals' mass (default 0.89)")
    forecast.add_argument(
        "--by", nargs="*", metavar="COLUMN", help="what labels each series; alone, for one model"
    )
    forecast.add_argument("--holidays", metavar="PLACE", help="such as US or AU-VIC")
    forecast.add_argument(
        "--periods", nargs="+", type=_step, metavar="LENGTH", help="of cycles: 11, 14D or 12h"
    )
    forecast.add_argument(
        "--total", nargs="*", metavar="GROUP", help="write sums, by any label or by month, year…"
    )

    predict = subparsers.add_parser("predict", help="print predictions as CSV", allow_abbrev=False)
    predict.add_argument("trace", help="a trace.nc from bayesgp fit")
    where = predict.add_mutually_exclusive_group(required=True)
    where.add_argument("data", nargs="?", help="a file with the model's input columns")
    where.add_argument("--grid", nargs=3, metavar=("START", "STOP", "COUNT"), help="for one input")
    predict.add_argument("--ci-prob", type=float, help="the intervals' mass (default 0.89)")
    predict.add_argument(
        "--component", action="append", metavar="NAME", help="a term, or mean; several add up"
    )
    predict.add_argument(
        "--derivative",
        nargs="?",
        const=True,
        metavar="COLUMN",
        help="the derivative along an input",
    )
    predict.add_argument("--above", type=float, metavar="VALUE", help="add the chance of more")
    predict.add_argument(
        "--noise-sd", action="append", metavar="COLUMN", help="the new rows' error bars"
    )
    predict.add_argument("--exposure", metavar="COLUMN", help="the new rows' exposures")
    predict.add_argument("--trials", metavar="COLUMN", help="the new rows' trials")

    check = subparsers.add_parser("check", help="say whether to trust a fit; exit 1 if not")
    check.add_argument("trace", help="a trace.nc from bayesgp fit")
    check.add_argument("--horizon", type=int, metavar="COUNT", help="backtest so many steps ahead")

    compare = subparsers.add_parser("compare", help="rank fits of the same data")
    compare.add_argument("traces", nargs="+", metavar="trace")
    compare.add_argument("--groups", nargs="+", metavar="COLUMN", help="leave these out whole")

    for reader in (predict, check, compare):
        reader.add_argument(
            "--model", action="append", default=[], metavar="FILE", help="defines your own classes"
        )
    for reader in (fit, forecast, predict):
        _add_reading_flags(reader)
    return parser


def _add_fitting_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a CSV, TSV, Excel or Parquet file")
    parser.add_argument("--x", nargs="+", action="extend", metavar="COLUMN", help="the inputs")
    parser.add_argument(
        "--y", action="append", metavar="COLUMN", help="the column to explain; repeat for several"
    )
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--kernel", help='auto, or such as "SE() + Periodic(period=365.25) * SE()"')
    model.add_argument("--formula", help='such as "y ~ x + s(t) + (1 | site)", for --x and --y')
    model.add_argument("--model", metavar="FILE", help="a Python file with build(table), to run")
    noise = parser.add_mutually_exclusive_group()
    noise.add_argument("--noise", choices=NOISE_MODELS, help="by default gaussian")
    noise.add_argument(
        "--noise-sd",
        action="append",
        metavar="COLUMN",
        help="error bars, as one sd; one for each --y",
    )
    parser.add_argument(
        "--noise-by", metavar="COLUMN", help="an input whose levels differ in noise"
    )
    parser.add_argument("--extra-noise", action="store_true", help="estimate scatter beyond those")
    parser.add_argument(
        "--likelihood", choices=LIKELIHOODS, help="by default gaussian; censored if y has a <0.5"
    )
    parser.add_argument(
        "--exposure", metavar="COLUMN", help="for counts: a time, area or population"
    )
    parser.add_argument("--trials", metavar="COLUMN", help="for binomial: how many y is out of")
    parser.add_argument(
        "--classes", nargs="+", metavar="LABEL", help="for ordinal: from the lowest to the highest"
    )
    for flag, never in [("--increasing", "falls"), ("--decreasing", "rises")]:
        parser.add_argument(
            flag, nargs="+", action="extend", metavar="COLUMN", help=f"along which f never {never}"
        )
    parser.add_argument(
        "--slope",
        nargs=2,
        action="append",
        metavar=("INPUT", "COLUMN"),
        help="the column of f's measured slope along an input",
    )
    parser.add_argument(
        "--transform",
        choices=["log", "logit", "nonnegative", "none"],
        help="model this function of y",
    )
    parser.add_argument(
        "--mean", type=_mean, help="constant, linear, or a number on the scale of any --transform"
    )
    parser.add_argument("--method", choices=METHODS, default="mcmc")
    parser.add_argument("--solver", choices=SOLVERS, help="by default auto")
    parser.add_argument("--draws", type=int, default=1000, metavar="COUNT", help="for each chain")
    parser.add_argument(
        "--target-accept", type=float, metavar="RATE", help="for NUTS (default 0.9)"
    )
    parser.add_argument("--cores", type=int, metavar="COUNT", help="by default all")
    parser.add_argument("--seed", type=int, help="makes the run repeatable")
    parser.add_argument("--out", required=True, metavar="FOLDER", help="where the results go")
    parser.add_argument("--force", action="store_true", help="replace earlier results there")


def _add_reading_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a file that is ambiguous").add_argument
    add("--encoding", default="utf-8", help="such as cp1252 or utf-16")
    add("--sep", type=_separator, metavar="MARK", help="what separates cells; may be tab or space")
    add("--sheet", metavar="NAME", help="of a workbook")
    add("--header", type=_header, metavar="ROW", help="the row of names, counted from 1, or none")
    add("--missing", action="append", default=[], metavar="CODE", help="such as -99.99; repeatable")
    add("--real", action="append", default=[], type=float, metavar="NUMBER", help="that is no code")
    add("--clock", choices=["local", "utc"], help="which time to take from dates with a time zone")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , (the other marks thousands)")
    add("--date-order", choices=ORDERS, help="whether the day, month or year comes first")
    add("--date-unit", choices=UNITS, help="what follows the year in 1990-4 or 202141")
    add("--first-year", type=_year, metavar="YEAR", help="the earliest that two digits can mean")


def _mean(text: str) -> str | float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    if text not in ("constant", "linear"):
        raise argparse.ArgumentTypeError(f"takes constant, linear or a number, not {text!r}")
    return text


def _step(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _separator(text: str) -> str:
    mark = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(mark) != 1 or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"takes one character, tab or space, not {text!r}")
    return mark


def _header(text: str) -> int | str:
    try:
        return NO_HEADER if text.lower() == NO_HEADER else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"takes a row's number or none, not {text!r}") from None


def _year(text: str) -> int:
    if not (text.isdecimal() and 1000 <= int(text) <= 9900):
        raise argparse.ArgumentTypeError(f"takes a year of four digits, not {text!r}")
    return int(text)
