"""From the flags and a file's cells to y, its likelihood, and what that needs about each row."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

import bayesgp as bg
from bayesgp.base.errors import listing
from bayesgp.cli.reading import tables
from bayesgp.cli.reading.files import Sheet
from bayesgp.cli.reading.limits import read_limits
from bayesgp.cli.reading.options import Spelling, refuse
from bayesgp.data.outputs import refuse_crossed

#: Each takes the column that its flag in `_FLAGS` names, if it has one.
LIKELIHOODS: dict[str, Callable[..., Any] | None] = {
    "gaussian": None,
    "censored": None,
    "poisson": bg.Poisson,
    "negative-binomial": bg.NegativeBinomial,
    "bernoulli": bg.Bernoulli,
    "binomial": bg.Binomial,
    "gamma": bg.Gamma,
    "tweedie": bg.Tweedie,
    "beta": bg.Beta,
    "ordinal": bg.Ordinal,
}
_FLAGS = {"exposure": ("poisson", "negative-binomial"), "trials": ("binomial",)}
_OF_CLASSES = "bernoulli", "ordinal"
#: A column of no more words than this may hold ratings.
_FEW_WORDS = 10


def row_columns(options: Namespace) -> dict[str, list[str]]:
    """The columns that the flags name for each kind of row data: one, or one for each output."""
    named = {name: [column] for name in _FLAGS if (column := getattr(options, name))}
    return ({"noise_sd": options.noise_sd} if options.noise_sd else {}) | named


def by_output(columns: list[pd.Series], outputs: Sequence[str]) -> Any:
    """The columns that a flag names, `_side_by_side`. Only --noise-sd can name several."""
    if len(columns) > 1:
        if len(columns) != len(outputs):
            raise ValueError(
                f"give --noise-sd once, or once for each of {listing(outputs)} in turn"
            )
        refuse_crossed("--noise-sd", [str(column.name) for column in columns], outputs)
    return _side_by_side(columns, outputs)


def _side_by_side(columns: Sequence[pd.Series], outputs: Sequence[str]) -> Any:
    """One column as it is; or several as a table, under the outputs' names."""
    if len(columns) == 1:
        return columns[0]
    return pd.DataFrame(dict(zip(outputs, columns, strict=True)))


def refuse_clashes(options: Namespace) -> None:
    """Raise an error if the flags about y cannot go together."""
    chosen = options.likelihood
    for flag, kinds in _FLAGS.items():
        if getattr(options, flag) and chosen not in kinds:
            raise ValueError(f"--{flag} needs --likelihood {' or '.join(kinds)}")
    if options.classes and chosen != "ordinal":
        raise ValueError("--classes needs --likelihood ordinal")
    if chosen == "binomial" and not options.trials:
        raise ValueError("--likelihood binomial needs the column of trials: give --trials COLUMN")
    if LIKELIHOODS.get(chosen):
        given = {
            "noise": options.noise,
            "noise-sd": options.noise_sd,
            "noise-by": options.noise_by,
            "transform": options.transform,
        }
        for flag in (flag for flag, value in given.items() if value not in (None, "none")):
            raise ValueError(f"--likelihood {chosen} says how y scatters: leave out --{flag}")


def read_y(
    sheet: Sheet, name: str, spelling: Spelling, may_be_text: bool
) -> tuple[pd.Series, dict[str, pd.Series]]:
    """The column y; and if any cell is a limit, such as <0.5, the masks of `Censored`."""
    if may_be_text and tables.are_labels(sheet, name):
        classes = tables.select(sheet, [name], spelling, levels=[name])[name]
        return classes.mask((classes == "NA") & (classes.nunique() > 2)), {}  # no third class
    sheet, masks = read_limits(sheet, name)
    return tables.select(sheet, [name], spelling)[name], masks


def read_outputs(
    sheet: Sheet, names: Sequence[str], spelling: Spelling, may_be_text: bool
) -> tuple[Any, dict[str, Any]]:
    """Read y from one column of the sheet, or from several that lie `_side_by_side`."""
    ys, masks = zip(*(read_y(sheet, name, spelling, may_be_text) for name in names), strict=True)
    nowhere = pd.Series(False, ys[0].index)
    sides = dict.fromkeys(side for own in masks for side in own)
    by_side = {
        side: _side_by_side([own.get(side, nowhere) for own in masks], names) for side in sides
    }
    return _side_by_side(ys, names), by_side


def _advise_of_classes(cells: pd.Series) -> None:
    words = sorted(set(cells.dropna().astype(str)) - {""})
    if 1 < len(words) <= _FEW_WORDS and not any(letter.isdigit() for letter in "".join(words)):
        flags = "bernoulli" if len(words) == 2 else "ordinal, with --classes from the lowest up"
        raise ValueError(f"column {cells.name!r} holds {listing(words)}: give --likelihood {flags}")


def _in_order(y: Any, classes: list[str]) -> pd.Series:
    """y as the ordered category that --classes describes."""
    if not isinstance(y, pd.Series) or len(set(classes)) < len(classes):
        raise ValueError("--classes lists the classes of one column, each once")
    labels = pd.Series(classes)
    if y.isna().all():
        raise ValueError(f"column {y.name!r} has no values")
    if y.dtype.kind == "f" and (labels := pd.to_numeric(labels, errors="coerce")).hasnans:
        raise ValueError(f"column {y.name!r} holds numbers, and --classes does not")
    if (is_other := y.notna() & ~y.isin(labels)).any():
        refuse(y[is_other].astype(str), "is not among --classes")
    return y.astype(object).astype(pd.CategoricalDtype(labels, ordered=True))


def likelihood_and_y(options: Namespace, sheet: Sheet) -> tuple[Any, Any]:
    """The argument `likelihood`, which names the column of any row data, and y."""
    chosen, spelling = options.likelihood, Spelling.of(options)
    for name in options.y:
        if chosen not in _OF_CLASSES and tables.are_labels(sheet, name):
            _advise_of_classes(tables.column(sheet, name))
        if chosen not in (None, "censored") and (limits := read_limits(sheet, name)[1]):
            cells = tables.column(sheet, name)[pd.concat(limits, axis=1).any(axis=1)]
            refuse(cells, f"is a limit, which --likelihood {chosen} cannot use")
    y, masks = read_outputs(sheet, options.y, spelling, chosen in _OF_CLASSES)
    y = _in_order(y, options.classes) if options.classes else y
    if masks:
        return bg.Censored(**masks), y
    if chosen == "censored":
        raise ValueError(
            f"--likelihood censored needs limits such as <0.5 in column {listing(options.y)}"
        )
    make, columns = LIKELIHOODS.get(chosen), row_columns(options)
    return make and make(*(column for [column] in columns.values())), y
