"""y, or its transform, is f + noise that is Gaussian given its parameters. The sites are exact."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.data.schema import Data, Schema
from bayesgp.likelihoods.base import BoundLikelihood, ObservationModel, Pullback
from bayesgp.likelihoods.predictive import Distribution, Normal, NormalPlusT, transformed
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.given import Hyperparameter, in_unit
from bayesgp.parameters.settings import free_places
from bayesgp.parameters.spread import Spread
from bayesgp.parameters.support import NON_NEGATIVE
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import BoundProgram, Program, batched, gradient
from bayesgp.solvers.base import Gradients, Solver
from bayesgp.solvers.sites import FixedSites, Sites, floored


class Noise(ObservationModel):
    """Independent errors. Its expressions can be evaluated only after it is bound to data.

    They take X, a vector of error bars (empty unless it asks for them) and θ. Each gives a vector
    with an entry for each row, or with just one if `rows_are_alike`.
    """

    stored_fields: ClassVar[tuple[str, ...]] = ("level", "transform")
    #: The hyperparameter that the trace calls `noise`.
    level: Hyperparameter
    rows_are_alike: ClassVar[bool] = False

    def without_row_data(self) -> Self:
        """This noise, less what `training_row_data` gives, so that it suits any rows."""
        return self

    def training_row_data(self) -> dict[str, Any]:
        """What the user gave for each of `row_data_names`, before it is checked."""
        return {}

    def level_columns(self, schema: Schema) -> tuple[int, ...]:
        """Before it is bound: the columns whose levels it tells apart."""
        return ()

    @abstractmethod
    def squared_scale(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        """The squared scale of a new error at each row. For Gaussian noise, its variance."""

    def training_variance(self, X: Tensor, error_bars: Tensor, theta: Tensor) -> Tensor:
        """The variance of each training row's own error, given any latent values in θ."""
        return self.squared_scale(X, error_bars, theta)

    def degrees_of_freedom(self, theta: Tensor) -> Tensor | None:
        """The degrees of freedom of a new error, as a scalar; None if it is Gaussian."""
        return None

    def guess_of_f(self, data: Data) -> Array:
        return self.transform.forward(data.y)

    def bound_to(self, data: Data, declarations: Declarations, spread: Spread) -> Self:
        level = in_unit("noise", self.level, self.transform.on_model_scale(data).schema.target_unit)
        self.transform.warn_of_unit("noise", level, np.ptp(self.guess_of_f(data)) + 1)
        refuse_conflicts(data.take(replaced(self, level=level).exact_rows(data)))
        request = Request(level, lambda: default_priors.noise(spread.within), "y", NON_NEGATIVE)
        return replaced(self, level=declarations.scalar("noise", request))

    def likelihood_of(self, data: Data) -> "NoiseLikelihood":
        return NoiseLikelihood(self, data)

    def exact_rows(self, data: Data) -> Array:
        """The positions of the rows at which the user has asked for no noise at all."""
        return np.flatnonzero(
            self.has_scale_of_zero(data) & (data.row_data.get("noise_sd", 0) == 0)
        )

    def has_scale_of_zero(self, data: Data) -> Array:
        """For each row: whether the user has fixed its `level` at 0."""
        return np.full(len(data.y), isinstance(self.level, float) and self.level == 0)


class NoiseLikelihood(BoundLikelihood):
    """The sites are y, on the model's scale, and the noise's variances."""

    observation_model: Noise

    def __init__(self, noise: Noise, data: Data) -> None:
        self.observation_model, self.data = noise, data
        self._is_fixed, variances = not free_places(noise), None
        if self._is_fixed and not noise.rows_are_alike:
            [variances] = _variances(noise)(*_inputs(data), np.empty((1, 0)))
        # PyMC may ask for the density of a y that is out of range, which is 0.
        with np.errstate(divide="ignore", invalid="ignore"):
            self._values = noise.transform.forward(data.y)
            log_jacobian = float(noise.transform.log_jacobian(data.y).sum())
        self._log_jacobian = log_jacobian if np.isfinite(log_jacobian) else -np.inf
        self.fixed_sites = FixedSites(self._values, variances, noise.rows_are_alike)

    @cached_property
    def _variances(self) -> BoundProgram:
        return _variances(self.observation_model).bind(*_inputs(self.data))

    @cached_property
    def _pullback(self) -> BoundProgram:
        return _pullback(self.observation_model).bind(*_inputs(self.data))

    def _site_variances(self, thetas: Array) -> Array:
        if self.fixed_sites.variances is not None:
            return self.fixed_sites.variances
        [variances] = self._variances(thetas)
        return np.broadcast_to(variances, (len(thetas), variances.shape[-1]))

    def first_sites(self, thetas: Array) -> Sites:
        return Sites(self._values, self._site_variances(thetas), self._log_jacobian)

    def sites_with_pullback(self, thetas: Array, solver: Solver) -> tuple[Sites, Pullback]:
        return self.sites(thetas, solver), lambda k, gradients: self.pullback(thetas[k], gradients)

    def pullback(self, theta: Array, gradients: Gradients) -> Array:
        """The gradient in θ through the noise's variances."""
        if self._is_fixed:
            return np.zeros_like(theta)
        assert gradients.variances is not None
        return self._pullback(theta, gradients.variances)[0]

    def predictive(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float, floor: Array
    ) -> Distribution:
        squared_scale, *df = _new_error(self.observation_model)(*_inputs(rows), thetas)
        squared_scale = floored(squared_scale, floor)
        transform = self.observation_model.transform
        if not df:
            fields = np.broadcast_arrays(mean, np.sqrt(variance + squared_scale))
            return transformed(Normal(*fields), transform)
        fields = np.broadcast_arrays(mean, np.sqrt(variance), np.sqrt(squared_scale), *df)
        return transformed(NormalPlusT(*fields), transform)

    def simulate(self, theta: Array, f: Array, floor: Array, rng: np.random.Generator) -> Array:
        return rng.normal(f, np.sqrt(floored(self._site_variances(theta[None]).ravel(), floor)))

    def asks_for_noise(self, rows: Array) -> bool:
        return (
            self._is_fixed and not np.isin(rows, self.observation_model.exact_rows(self.data)).all()
        )


def _inputs(data: Data) -> tuple[Array, Array]:
    return data.X, data.row_data.get("noise_sd", np.zeros(0))


def _symbols() -> tuple[list[Tensor], Tensor]:
    return [pt.dmatrix("X"), pt.dvector("error_bars")], pt.dvector("theta")


@compiled
def _variances(noise: Noise) -> Program:
    (X, bars), theta = _symbols()
    return batched(theta, [noise.training_variance(X, bars, theta)], [X, bars])


@compiled
def _pullback(noise: Noise) -> Program:
    ((X, bars), theta), weights = _symbols(), pt.dvector("weights")
    total = (weights * noise.training_variance(X, bars, theta)).sum()
    return Program([theta, weights], [gradient(total, theta)], [X, bars])


@compiled
def _new_error(noise: Noise) -> Program:
    (X, bars), theta = _symbols()
    outputs = [noise.squared_scale(X, bars, theta)]
    if (df := noise.degrees_of_freedom(theta)) is not None:
        outputs.append(df[None])
    return batched(theta, outputs, [X, bars])


def refuse_conflicts(exact: Data) -> None:
    _, first, group = np.unique(exact.X, axis=0, return_index=True, return_inverse=True)
    conflicted = group[exact.y != exact.y[first][group]]
    if conflicted.size:
        rows = exact.labels[group == conflicted[0]]
        raise ValueError(
            f"rows {listing(rows)} have the same inputs and different values of y, which a noise "
            "of 0 cannot explain: let the noise be estimated, or average those rows"
        )
