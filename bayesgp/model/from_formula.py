"""`from_formula`: from a formula and a table to an ordinary model."""

import re
from collections.abc import Set
from dataclasses import dataclass, field
from functools import reduce
from operator import add, mul
from typing import Any, Self

import numpy as np
import pandas as pd
from formulae.expr import Assign, Binary, Call, Literal

from bayesgp.base.errors import listing
from bayesgp.base.storable import contents, replaced
from bayesgp.basis.notation import (
    NO_INTERCEPT,
    Piece,
    Special,
    Term,
    name_in,
    parsed,
    piece_of,
    terms_as_text,
    terms_in,
    unserved,
)
from bayesgp.basis.terms import Terms
from bayesgp.data.columns import classify, respelled
from bayesgp.data.containers import as_table
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.dot_product import Group
from bayesgp.kernels.matern import Matern12, Matern32, Matern52
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.slopes import Slopes
from bayesgp.kernels.stationary import RQ, SE
from bayesgp.model.as_python import as_python
from bayesgp.model.base import record_origin
from bayesgp.model.gp import GP
from bayesgp.model.known_slopes import ABOUT_SLOPES
from bayesgp.model.linear import LinearModel
from bayesgp.runtime.settings import standard_settings

_SMOOTHS = {kind.__name__: kind for kind in (Matern52, Matern32, Matern12, SE, RQ)}


@standard_settings
def from_formula(formula: str, data: Any, **arguments_of_GP: Any) -> GP | LinearModel:
    """The model that a formula describes. Print it to see the Python that builds it.

    Parameters
    ----------
    formula : str
        Such as "log(weight) ~ diet * age + s(day) + (age | chick)". The manual's page on
        formulas lists the terms. No code in it is run.
    data : DataFrame or dict
        It has the columns that the formula names. Any others are ignored.
    **arguments_of_GP
        Such as `likelihood` or `noise`.

    Returns
    -------
    GP, or a LinearModel if no term is smooth or random

    Examples
    --------
    >>> table = {"t": x, "height": y, "plot": ["a", "b", "c", "d"] * 5}
    >>> model = bg.from_formula("height ~ s(t) + (1 | plot)", table)
    >>> model.pymc_model.free_RVs
    [s_t_amplitude, s_t_lengthscale, plot_amplitude, noise]
    """
    given = dict(arguments_of_GP)
    directed = {*np.ravel(given.get("increasing", [])), *np.ravel(given.get("decreasing", []))}
    if not all(isinstance(each, str) for each in directed - {None}):
        raise TypeError("with a formula, increasing and decreasing take the names of columns")
    read = Formula.of(formula, directed)
    if clashes := given.keys() & {"kernel", "mean", "basis", *["transform"] * bool(read.transform)}:
        raise TypeError(f"the formula sets the {listing(clashes)}: leave that argument out")
    if "family" in given:
        raise TypeError("a family is called a likelihood here, as in likelihood=bg.Bernoulli()")
    if read.exposure:
        given["likelihood"] = _with_exposure(given.get("likelihood"), read.exposure)
    table = as_table(data, "data").frame
    known = dict(zip(respelled(map(str, table), [read.response, *read.inputs]), table, strict=True))
    if unknown := [name for name in (read.response, *read.inputs) if name not in known]:
        raise ValueError(f"the data have no column {listing(unknown)}; they have {listing(known)}")
    for node, name in read.by.items():
        if name not in read.levels and classify(table[known[name]], name)[0] != "text":
            raise ValueError(
                f"in {node}, {name!r} holds numbers: for its levels, write by=C({name})"
            )

    # A noise model, or a likelihood's row data, may name further columns.
    parts = (
        vars(given[name])
        for name in ("noise", "likelihood")
        if hasattr(given.get(name), "__dict__")
    )
    named = [each for part in parts for each in contents(part) if isinstance(each, str)]
    columns = [known[name] for name in dict.fromkeys([*read.inputs, *named]) if name in known]
    X = data[columns] if isinstance(data, pd.DataFrame) else {name: data[name] for name in columns}
    kind, arguments = read.model()
    if kind is LinearModel and (unusable := [n for n in ABOUT_SLOPES if given.get(n) is not None]):
        raise ValueError(f"{unusable[0]} needs a smooth term in the formula, such as s(x)")
    arguments |= {"transform": read.transform} | given
    model = kind(X, data[response := known[read.response]], **arguments)
    lines = as_python(f"{kind.__name__}(data[{columns!r}], data[{response!r}]", arguments)
    record_origin(model, "\n  ".join([f"With bayesgp as bg, the formula {formula!r} is:", *lines]))
    return model


def _with_exposure(likelihood: Any, column: str) -> Any:
    if "exposure" not in getattr(likelihood, "row_data", ()) or isinstance(likelihood, type):
        raise ValueError("offset(log(n)) is the exposure of counts: give likelihood=bg.Poisson()")
    if not (likelihood.exposure is None or str(likelihood.exposure) == column):
        raise ValueError("the formula has an offset, so give the likelihood no exposure")
    return replaced(likelihood, exposure=column)


@dataclass
class Formula:
    """What a formula says, before any data are seen."""

    response: str
    transform: str | None
    #: The columns along which f is to be monotone. Their smooths are warped, as `GP`'s default is.
    monotone: Set[str]
    fixed: list[Term] = field(default_factory=list)
    kernels: dict[str, Kernel] = field(default_factory=dict)
    #: The columns that its terms use, and those of them that it says are levels.
    inputs: list[str] = field(default_factory=list)
    levels: set[str] = field(default_factory=set)
    #: Those that some term takes as they are.
    plain: set[str] = field(default_factory=set)
    #: The columns that have random effects; and by each smooth's text, any column of its `by`.
    grouping: set[str] = field(default_factory=set)
    by: dict[str, str] = field(default_factory=dict)
    exposure: str | None = None

    @classmethod
    def of(cls, text: str, monotone: Set[str] = frozenset()) -> Self:
        """Read a formula, and refuse by name any part that is not served."""
        tree = parsed(text)
        if not (isinstance(tree, Binary) and tree.operator.lexeme == "~"):
            raise ValueError(f"a formula is like 'y ~ x', and {text!r} has no ~")
        read = cls(*_response(tree.left), monotone)
        for term in terms_in(tree.right):
            match term:
                case (Special(node=Binary() as bar),):
                    read._add_random(bar)
                case (Special(node=Call() as call) as special,) if name_in(call.callee) == "s":
                    read._add_smooth(call, special.text)
                case (Special(node=Call() as call),):
                    read._add_offset(call)
                case _:
                    read.fixed.append(term)
                    read._use(term)
        if not read.inputs or read.response in read.inputs:
            raise ValueError(f"a formula needs a term of some column other than {read.response!r}")
        # A curve for each level lies about 0, so each needs a level of its own.
        offsets = {term[0].column for term in read.fixed if len(term) == 1 and term != NO_INTERCEPT}
        for name in dict.fromkeys(read.by.values()):
            if name not in offsets | read.grouping:
                read.fixed.append((Piece(name, "levels" if name in read.levels else "power"),))
        return read

    @property
    def only_levels(self) -> set[str]:
        """The columns that no term takes as numbers."""
        return self.levels - self.plain

    def model(self) -> tuple[Any, dict[str, Any]]:
        """The class of its model, and the arguments."""
        has_terms = any(term not in ((), NO_INTERCEPT) for term in self.fixed)
        has_intercept = NO_INTERCEPT not in self.fixed
        terms = Terms(terms_as_text(self.fixed)) if has_terms else None
        if not self.kernels:
            return LinearModel, {"basis": terms} | ({} if has_intercept else {"intercept": False})
        kernel = reduce(add, (term.named(name) for name, term in self.kernels.items()))
        return GP, {"kernel": kernel, "mean": terms or ("constant" if has_intercept else 0.0)}

    def _use(self, pieces: Term) -> None:
        pieces = tuple(piece for piece in pieces if isinstance(piece, Piece))
        self.inputs = list(dict.fromkeys([*self.inputs, *(piece.column for piece in pieces)]))
        self.levels |= {piece.column for piece in pieces if piece.kind == "levels"}
        self.plain |= {piece.column for piece in pieces if piece.kind != "levels"}

    def _add_kernel(self, words: list[str], kernel: Kernel) -> None:
        name = re.sub(r"\W+", "_", "_".join(words))
        name = name if name.isidentifier() and name != "mean" else f"by_{name}"
        taken = sum(re.fullmatch(rf"{name}(_\d+)?", other) is not None for other in self.kernels)
        self.kernels[f"{name}_{taken + 1}" if taken else name] = kernel

    def _add_random(self, bar: Binary) -> None:
        own = terms_in(bar.left)
        slopes = [term for term in own if term not in ((), NO_INTERCEPT)]
        for group in terms_in(bar.right):
            is_named = all(isinstance(p, Piece) and p.kind != "log" and p.power == 1 for p in group)
            is_linear = not any(isinstance(piece, Special) for term in slopes for piece in term)
            if not (group and is_named and is_linear and (slopes or NO_INTERCEPT not in own)):
                raise unserved(
                    bar, "write (1 | g), (x | g) or, for a curve at each level, s(x, by=g)"
                )
            names = [piece.column for piece in group]
            kernel: Kernel = Group(on=names[0] if len(names) == 1 else names)
            self._add_kernel(names, kernel * Slopes(terms_as_text(own)) if slopes else kernel)
            self._use(sum(slopes, ()) + tuple(Piece(name, "levels") for name in names))
            self.grouping |= set(names)

    def _add_smooth(self, call: Call, text: str) -> None:
        options = {name_in(a.name): a.value for a in call.args if isinstance(a, Assign)}
        pieces = tuple(piece_of(each) for each in call.args if not isinstance(each, Assign))
        if options.keys() - {"by", "kernel", "period"}:
            served = "s takes by=, kernel= and period=, and learns how wiggly to be by itself"
            raise unserved(call, served + "; a random effect is (1 | g)" * ("bs" in options))
        if not pieces or any(p.kind == "levels" or p.power > 1 for p in pieces):
            raise unserved(call, "s takes columns of numbers or dates, or their logs")
        by = piece_of(options.pop("by")) if "by" in options else None
        kind, period = (_value_in(options.get(name)) for name in ("kernel", "period"))
        if kind not in (None, *_SMOOTHS) or (by and (by.kind == "log" or by.power > 1)):
            raise unserved(
                call, f"by= takes a column of levels, and kernel= one of {listing(_SMOOTHS)}"
            )
        if "period" in options and (kind or len(pieces) > 1 or not isinstance(period, int | float)):
            raise unserved(call, "a period is a number, for one column, and goes with no kernel")
        factors: list[Kernel] = []
        for how in dict.fromkeys(piece.kind for piece in pieces):
            names = [piece.column for piece in pieces if piece.kind == how]
            on = names[0] if len(names) == 1 else names
            shape: Kernel = (
                _SMOOTHS[kind or "Matern52"](on=on)
                if period is None
                else Periodic(period=period, on=on)
            )
            if how == "log" or (not options and not self.monotone.isdisjoint(names)):
                shape = shape.warped("log" if how == "log" else "learned")
            factors.append(shape)
        words = ["s" if period is None else "cycle", *(piece.column for piece in pieces)]
        if by:
            self.by[text] = by.column
            factors, words = [Group(on=by.column), *factors], [*words, by.column]
        self._add_kernel(words, reduce(mul, factors))
        self._use((*pieces, by))

    def _add_offset(self, call: Call) -> None:
        if len(call.args) != 1 or (piece := piece_of(call.args[0])).kind != "log" or self.exposure:
            raise unserved(
                call, "the one offset is offset(log(n)), where n is the exposure of counts"
            )
        self.exposure = piece.column


def _response(node: Any) -> tuple[str, str | None]:
    """The column of y, and its transform."""
    if (name := name_in(node)) is not None:
        return name, None
    match node:
        case Call(args=[y]) if name_in(node.callee) in ("log", "logit") and (name := name_in(y)):
            return name, name_in(node.callee)
    raise unserved(
        node, "before the ~ comes a column, its log or its logit. For trials, use bg.Binomial"
    )


def _value_in(node: Any) -> Any:
    """A number or a word, with or without its quotes. Anything else stays as it is."""
    return node.value if isinstance(node, Literal) else name_in(node) or node
