"""The features of a formula's linear terms: columns, their logs and powers, and interactions."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor, blocks
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.basis.base import Basis
from bayesgp.basis.feature_map import features_of
from bayesgp.basis.notation import (
    NO_INTERCEPT,
    Piece,
    Special,
    Term,
    parsed,
    terms_as_text,
    terms_in,
)
from bayesgp.basis.standard import MOST_FEATURES, check_size
from bayesgp.data.columns import Column, refuse_unread_text
from bayesgp.data.factor import Factor
from bayesgp.data.schema import Data, Schema

#: A feature that adds less than this share of itself to the earlier ones is a combination of them.
_DEPENDENT = 1e-10
#: The sd of an indicator that marks half of the rows. A rare level gets no wider a prior.
_INDICATOR_SD = 0.5
_BLOCK_ENTRIES = 2**20


class Terms(Basis):
    """The terms of a linear model, written as for `from_formula`.

    Each level is reported against the first. The default prior is on what each feature adds to
    those before it, so it does not depend on the columns' origins or units.

    Parameters
    ----------
    terms : str
        Such as "dose * site + log(weight) + I(age**2)". Text stands for its levels, and so does
        `C(code)` of numbers. With "0 +", a GP's mean has no intercept.

    Examples
    --------
    >>> table = {"t": x, "site": ["north", "south"] * 10}
    >>> idata = bg.fit(bg.GP(table, y, mean=bg.Terms("t * site")), "map", progressbar=False)
    >>> idata.posterior.mean_feature.values.tolist()
    ['intercept', 't', 'site[south]', 't:site[south]']
    """

    stored_fields = ("on", "names", "terms", "takes_intercept", "factors", "root")
    fitted_fields = ("root",)
    compares_levels = lists_its_effects = True
    factors: tuple[Factor, ...]
    #: Turns the raw features into those that the weights multiply.
    root: Array

    def __init__(self, terms: str) -> None:
        found = terms_in(parsed(terms))
        self.takes_intercept = NO_INTERCEPT not in found
        self.terms = tuple(sorted((t for t in found if t not in ((), NO_INTERCEPT)), key=len))
        pieces = list(itertools.chain(*self.terms))
        if not pieces or any(isinstance(piece, Special) for piece in pieces):
            raise ValueError(f"{terms!r} is no sum of linear terms: give it to bg.from_formula")
        self.names = tuple(dict.fromkeys(piece.column for piece in pieces))
        super().__init__(on=list(self.names))

    def __repr__(self) -> str:
        return f"Terms({self.text!r})"

    @property
    def text(self) -> str:
        """Its terms, written out."""
        return terms_as_text([NO_INTERCEPT] * (not self.takes_intercept) + list(self.terms))

    @property
    def scaled_features(self) -> int:
        return sum(map(_width, self.terms))

    def features(self, x: Tensor) -> Tensor:
        return self.raw_features(x) @ self.root

    def raw_features(self, x: Tensor) -> Tensor:
        """The features as they are reported, for x with its own columns on the last axis."""

        def of_piece(piece: Piece) -> Tensor:
            column = x[..., self.names.index(piece.column)]
            if piece.kind == "levels":
                return pt.eq(column[..., None], np.array(piece.levels)).astype("float64")
            return (pt.log(column) if piece.kind == "log" else column**piece.power)[..., None]

        def crossed(a: Tensor, b: Tensor) -> Tensor:
            return (a[..., :, None] * b[..., None, :]).reshape((*tuple(a.shape)[:-1], -1))

        return pt.concatenate(
            [reduce(crossed, map(of_piece, term)) for term in self.terms], axis=-1
        )

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        return schema.positions(self.on, text=True)

    def level_columns(self, schema: Schema) -> list[int]:
        places = dict(zip(self.names, self.column_positions(schema), strict=True))
        coded = {piece.column for term in self.terms for piece in term if piece.kind == "levels"}
        return [k for name, k in places.items() if name in coded or schema.columns[k].is_text]

    def measured_columns(self, schema: Schema) -> list[int]:
        places = dict(zip(self.names, self.column_positions(schema), strict=True))
        return [places[p.column] for term in self.terms for p in term if p.kind != "levels"]

    def coupled_columns(self) -> list[set[int]]:
        return [{self.on[self.names.index(piece.column)] for piece in term} for term in self.terms]

    def bound_to(self, schema: Schema, X: Array | None, standardise: bool) -> Self:
        on, levelled = self.column_positions(schema), self.level_columns(schema)
        factors = {
            k: Factor.of("Terms", schema.names[k], schema, X, MOST_FEATURES) for k in levelled
        }
        places = dict(zip(self.names, on, strict=True))
        read = [
            [_as_read(p, schema.columns[places[p.column]]) for p in term] for term in self.terms
        ]
        levels = {name: factors[k].values for name, k in places.items() if k in factors}
        terms = list(_coded(read, levels, self.takes_intercept))
        check_size(self, width := sum(map(_width, terms)))
        bound = replaced(
            self, on=on, terms=tuple(terms), factors=(*factors.values(),), root=np.eye(width)
        )
        if X is None:
            return bound
        for name in {p.column for term in self.terms for p in term if p.kind != "levels"}:
            refuse_unread_text(schema.columns[places[name]], len(X))
        bound.refuse_outside(Data(schema, X, rows := pd.RangeIndex(len(X)), rows, X[:, 0], {}))
        return replaced(bound, root=_orthogonalising(bound, X)) if standardise else bound

    def refuse_outside(self, rows: Data) -> None:
        for name in {p.column for term in self.terms for p in term if p.kind == "log"}:
            if (is_outside := rows.X[:, self.on[self.names.index(name)]] <= 0).any():
                raise ValueError(
                    f"log({name}) needs {name!r} above 0, and it is not in rows "
                    f"{listing(rows.labels[is_outside])}"
                )

    def feature_labels(self, schema: Schema) -> list[str]:
        def labels(piece: Piece) -> list[str]:
            column = schema.columns[self.on[self.names.index(piece.column)]]
            if piece.kind != "levels":
                return [piece.shown(column.name)]
            return [f"{column.name}[{column.show(level)}]" for level in piece.levels]

        crossings = (itertools.product(*map(labels, term)) for term in self.terms)
        return list(map(":".join, itertools.chain(*crossings)))

    def to_raw_weights(self, schema: Schema) -> Array:
        return self.root


def _orthogonalising(basis: Terms, X: Array) -> Array:
    """Gram and Schmidt's: each feature less its regression on the earlier ones, over its sd."""
    first, features = int(basis.takes_intercept), features_of(basis)
    # R has few rows, and the same inner products as the features have.
    R = np.empty((0, size := first + len(basis.root)))
    for rows in blocks(len(X), max(_BLOCK_ENTRIES // size, size)):
        block = np.column_stack([np.ones((len(X[rows]), first)), features(X[rows])])
        R = np.linalg.qr(np.vstack([R, block / np.sqrt(len(X))]), mode="r")
    root, sds, units = np.eye(size), np.ones(size), np.zeros_like(R)
    for k in range(size):
        left = R[:, k].copy()
        for _ in range(2):  # the second pass removes the first's rounding
            left -= units @ (shares := left @ units)
            root[:, k] -= root @ (shares / sds)
        if (sd := np.linalg.norm(left)) > _DEPENDENT * np.linalg.norm(R[:, k]):
            units[:, k], sds[k] = left / sd, sd
        else:  # the data cannot tell its weight from the others', which the posterior must show
            root[:, k], sds[k] = np.arange(size) == k, np.linalg.norm(R[:, k]) or 1.0
    of_levels = [all(piece.kind == "levels" for piece in term) for term in basis.terms]
    is_indicator = np.repeat(of_levels, list(map(_width, basis.terms)))
    return root[first:, first:] / np.where(is_indicator, _INDICATOR_SD, sds[first:])


def _coded(
    terms: list[list[Piece]], levels: dict[str, tuple[float, ...]], has_intercept: bool
) -> Iterator[Term]:
    """As in R, a piece drops its first level if the rest of its term is in the model already."""
    earlier: list[set[Piece]] = []
    for term in terms:
        coded = []
        for piece in term:
            rest = set(term) - {piece}
            is_spanned = any(rest <= each for each in earlier) if rest else has_intercept
            own = levels[piece.column][is_spanned:] if piece.kind == "levels" else ()
            coded.append(replace(piece, levels=own))
        earlier.append(set(term))
        has_intercept |= [piece.kind for piece in term] == ["levels"]
        yield tuple(coded)


def _as_read(piece: Piece, column: Column) -> Piece:
    """Text stands for its levels, and only numbers have logs and powers."""
    is_plain = piece == Piece(piece.column)
    if column.kind != "numbers" and not (is_plain or piece.kind == "levels"):
        raise TypeError(f"{piece} needs numbers, and {column.name!r} holds {column.kind}")
    return replace(piece, kind="levels") if column.is_text else piece


def _width(term: Term) -> int:
    return math.prod(len(piece.levels) for piece in term if piece.kind == "levels")
