"""A basis and its weights' prior, rewritten so that the weights are independent and alike."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor, blocks
from bayesgp.base.errors import listing
from bayesgp.base.storable import Storable, is_user_defined, replaced
from bayesgp.basis.base import Basis
from bayesgp.basis.standard import Identity, Polynomial
from bayesgp.data.containers import as_floats, unwrap
from bayesgp.data.factor import factors_in
from bayesgp.data.frames import in_order_of
from bayesgp.data.schema import Schema
from bayesgp.data.units import converted
from bayesgp.runtime.memory import Remembers, SharesPrograms, compiled
from bayesgp.runtime.numpy_graph import Program

type WeightCov = Array | pd.Series | pd.DataFrame

_BLOCK_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class _Template(SharesPrograms):
    """A bound basis without the numbers that it took from the data, so that models can share it."""

    basis: Basis
    #: The number of dimensions of each of those arrays, by name.
    ranks: dict[str, int]

    @compiled
    def program(self) -> Program:
        rows = pt.dmatrix("X")
        fitted = {name: pt.tensor(shape=(None,) * rank) for name, rank in self.ranks.items()}
        return Program([*fitted.values(), rows], [replaced(self.basis, **fitted).features_at(rows)])


def features_of(basis: Basis) -> Callable[[Array], Array]:
    """The function from X to φ(X), for a bound basis."""

    def of_part(part: Basis) -> Callable[[Array], list[Array]]:
        names = () if is_user_defined(part) else part.fitted_fields
        fitted = {name: np.asarray(getattr(part, name), float) for name in names}
        blank = replaced(part, **dict.fromkeys(names))
        program = _Template(blank, {name: each.ndim for name, each in fitted.items()}).program()
        return partial(program, *fitted.values())

    parts = list(map(of_part, basis.joined_parts()))
    return lambda X: np.hstack([part(X)[0] for part in parts])


@dataclass(frozen=True, eq=False)
class FeatureMap(Storable, Remembers):
    """z(x) = (φ(x)[kept] − centre) R, where R Rᵀ is the weights' covariance up to a scale.

    `root` is R, or just its diagonal.
    """

    basis: Basis
    kept: tuple[int, ...]
    centre: Array
    root: Array

    @classmethod
    def build(
        cls,
        basis: Basis | None,
        schema: Schema,
        X: Array | None,
        *,
        weight_cov: WeightCov | None,
        adapt: bool,
        centred: bool,
        drop_ones: bool,
        about_zero: bool = False,
    ) -> "FeatureMap":
        """Bind `basis` to the data.

        With `adapt`, each feature gets the prior that its own scale calls for, and |z|² averages 1
        over the rows. `drop_ones` leaves out features that an intercept stands for. With
        `about_zero`, a basis does not standardise its inputs, which would move its origin.
        """
        bound = (basis or Identity()).bound_to(schema, X, standardise=adapt and not about_zero)
        names = np.array(bound.feature_labels(schema))
        everything = tuple(range(len(names)))
        root = np.ones(len(names))
        if weight_cov is not None:
            root = _for_bound_features(_root(weight_cov, names), bound.to_raw_weights(schema))
        if X is None or not (adapt or centred or drop_ones):
            return cls(bound, everything, np.zeros(len(names)), root)

        features = features_of(bound)
        mean, sd = _moments(features, X, names)
        constant = sd <= 4 * np.spacing(np.abs(mean))
        # A feature that merely happens to be 1 in these rows is no intercept.
        elsewhere = features(np.outer([0.0, -0.43, 1.37], np.abs(X[0]) + np.e))
        ones = constant & (mean == 1) & (elsewhere == 1).all(axis=0)
        keep = ~ones if drop_ones and weight_cov is None else np.ones_like(ones)
        centre = np.where(centred & ~ones, mean, 0.0)
        if adapt:
            size = np.hypot(np.where(constant, 0, sd), mean - centre)
            owners = [part for part in bound.joined_parts() for _ in part.feature_labels(schema)]
            # Standardised, a balanced 0/1 column is ±1, and its even powers are constant.
            is_power = np.array([isinstance(part, Polynomial) for part in owners])
            is_unit = is_power & np.isclose(np.abs(mean), 1) & (sd < 1e-8)
            is_scaled = np.array([part.scaled_features > 0 for part in owners])
            is_unit |= is_scaled | [part.has_comparable_features for part in owners]
            scale = np.where(is_unit, 1.0, size)
            if not scale.all():
                raise ValueError(
                    f"the feature {listing(names[scale == 0])} is constant, so its weight has no "
                    "default prior: leave it out, or give the scale of the raw features' weights"
                )
            root = 1 / (scale * (np.linalg.norm((size / scale)[keep & ~is_scaled]) or 1.0))
            root[is_scaled] = max(_effects(bound, keep.sum()), 1) ** -0.5
        kept = tuple(np.flatnonzero(keep).tolist())
        return cls(bound, kept, centre[keep], root if keep.all() else root[keep])

    @classmethod
    def has_ones(cls, basis: Basis, schema: Schema, X: Array) -> bool:
        """Whether one of the basis's features is the constant 1, and so is an intercept."""
        rest = cls.build(
            basis, schema, X, weight_cov=None, adapt=False, centred=False, drop_ones=True
        )
        return rest.width < len(rest.basis.feature_labels(schema))

    @property
    def width(self) -> int:
        """The number of features in z."""
        return len(self.kept)

    @property
    def effects(self) -> int:
        """How many effects share the prior that `adapt` gives."""
        return _effects(self.basis, self.width)

    @property
    def columns(self) -> set[int]:
        """The positions of the inputs that the features depend on."""
        return {column for part in self.basis.joined_parts() for column in part.on}

    def expression(self, X: Tensor) -> Tensor:
        """z, of shape (rows, width), at rows X that hold all of the model's columns."""
        return self._rescaled(self.basis.features_at(X))

    def values(self, X: Array) -> Array:
        """`expression` in numbers. The centre and R stay out of the program, so models share it."""
        with np.errstate(all="ignore"):  # callers look for values that are not finite
            return self._rescaled(self._features(X))

    @cached_property
    def _features(self) -> Callable[[Array], Array]:
        return features_of(self.basis)

    def _rescaled(self, features: Any) -> Any:
        centred = features[:, np.array(self.kept, dtype=int)] - self.centre
        return centred * self.root if self.root.ndim == 1 else centred @ self.root

    def names(self, schema: Schema) -> list[str]:
        """A distinct name for each feature in z."""
        every = self.basis.feature_labels(schema)
        seen = Counter(["intercept"])
        names = []
        for name in (every[position] for position in self.kept):
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
        return names

    def to_raw(self, schema: Schema) -> tuple[Array, Array]:
        """What the weights of z contribute to an intercept, and to the raw features' weights."""
        root = np.diag(self.root) if self.root.ndim == 1 else self.root
        kept = list(self.kept)
        raw = self.basis.to_raw_weights(schema)[:, kept] @ root
        dropped_ones = np.delete(raw, kept, axis=0).sum(axis=0)
        return dropped_ones - self.centre @ root, raw[kept]


def _effects(bound: Basis, width: int) -> int:
    """All the contrasts of one column count as one, and scaled features as none."""
    scaled = sum(part.scaled_features for part in bound.joined_parts())
    others = tuple(part for part in bound.joined_parts() if not part.scaled_features)
    contrasts = sum(max(len(factor) - 2, 0) for factor in factors_in(others))
    return max(width - contrasts - scaled, min(scaled, 1))


def check_basis(basis: object) -> Basis | None:
    """The user's `basis` argument, once it is known to be a basis or None."""
    if basis is not None and not isinstance(basis, Basis):
        raise TypeError(f"basis must be a basis such as bg.Polynomial(2), not {basis!r}")
    return basis


def check_weight_cov(weight_cov: Any) -> WeightCov | None:
    """The user's `weight_cov` as finite floats, with any labels that it has; or None."""
    if weight_cov is None:
        return None
    given, unit = unwrap(weight_cov, "weight_cov")
    try:
        matrix = as_floats(given).copy()
    except (TypeError, ValueError):
        raise TypeError("weight_cov must be a matrix of numbers, or its diagonal") from None
    if not np.isfinite(matrix).all():
        raise ValueError("weight_cov has missing or infinite entries")
    matrix = converted("weight_cov", matrix, unit, None)
    has_labels = isinstance(given, pd.Series | pd.DataFrame)
    return type(given)(matrix, *given.axes) if has_labels else matrix


def _root(given: WeightCov, names: Array) -> Array:
    weight_cov, count = in_order_of(names.tolist(), given, "weight_cov"), len(names)
    if weight_cov.shape not in [(), (count,), (count, count)]:
        raise ValueError(
            f"weight_cov has shape {weight_cov.shape}, for the {count} feature(s) {listing(names)}"
        )
    variances = np.diag(weight_cov) if weight_cov.ndim == 2 else np.full(count, weight_cov)
    if (variances < 0).any():
        raise ValueError("weight_cov must be positive semidefinite, but has a negative variance")
    sd = np.sqrt(variances)
    if weight_cov.ndim < 2:
        return sd
    # Factorising the correlations keeps every digit when the variances differ widely.
    unit = np.where(sd > 0, sd, 1.0)
    correlation = weight_cov / np.outer(unit, unit)
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-8):
        raise ValueError("weight_cov must be symmetric")
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -1e-8:
        raise ValueError("weight_cov must be positive semidefinite, but has a negative eigenvalue")
    return sd[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def _for_bound_features(root: Array, to_raw: Array) -> Array:
    """The root of the raw weights' covariance, as that of the bound features' weights."""
    if np.array_equal(to_raw, np.eye(len(to_raw))):
        return root
    return np.linalg.solve(to_raw, np.diag(root) if root.ndim == 1 else root)


def _moments(features: Callable[[Array], Array], X: Array, names: Array) -> tuple[Array, Array]:
    """Each feature's mean and sd over the rows, a block at a time."""
    [first] = features(X[:1])
    counts, means, variances = [], [], []
    for block in blocks(len(X), _BLOCK_ENTRIES // len(names)):
        values = features(X[block])
        if not (finite := np.isfinite(values).all(axis=0)).all():
            raise ValueError(f"the feature {listing(names[~finite])} is not finite in every row")
        shifted = values - first  # makes a constant feature's sd exactly zero
        counts.append(len(values))
        means.append(shifted.mean(axis=0))
        variances.append(shifted.var(axis=0))
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=counts)
    return first + mean, np.sqrt(variance)
