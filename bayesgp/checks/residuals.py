"""Leave-one-out residuals of the data, beside those of data sets that the model made.

A GP's leave-one-out residuals are correlated even when the model is right, so no textbook null
distribution applies. Every statistic is therefore computed for the replicates too, at the same
hyperparameters, and the data are ranked among them. Student-t noise is Gaussian given its weights,
so the replicates share those too. Under a likelihood, the residuals are `randomised`.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import eval_legendre

from bayesgp.base.arguments import Seed, generator
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.checks.findings import Finding
from bayesgp.checks.randomised import errors_in_y, randomised_residuals, replicated_values
from bayesgp.data.schema import Data
from bayesgp.likelihoods.additive import Noise
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.likelihoods.censored import CensoredNoise
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.linked import Linked
from bayesgp.model.structure import Structure
from bayesgp.parameters.settings import Setting
from bayesgp.parameters.spread import Spread
from bayesgp.process.process import Process
from bayesgp.runtime.workers import Workers
from bayesgp.trace.groups import pointwise_rows
from bayesgp.trace.posterior import Posterior

#: Four checks use residuals, five for groups and six for counts. So chance fails a right model at
#: most 9% of the time.
LEVEL = 0.015
#: With more rows than this, no one row sways θ, and θ hardly changes the residuals.
MANY_ROWS = 2_000
#: How many draws of θ the residuals are found at; and how many, for many rows.
_SETTINGS, _FEW_SETTINGS = 10, 4
_REPLICATES = 200
_DEGREES = 4
#: Rows look exact if noise is under this share of the variance of a prediction, and that variance
#: is under this share of y's.
_EXACT_NOISE_SHARE, _EXACT_VARIANCE_SHARE = 0.25, 0.02
#: An input is crowded if its central 90% spans this factor, with the median in its lowest tenth.
_CROWDED_FACTOR = 100


@dataclass(frozen=True)
class Residuals:
    """Arrays are (draw of θ, data set, row); data set 0 is the observed one."""

    structure: Structure
    #: The rows, with y on the model's scale.
    data: Data
    #: Each value less its prediction from the other rows, in predictive sds.
    z: Array
    #: Those predictions.
    fitted: Array
    #: Where each observed y falls in its leave-one-out distribution, averaged over the settings.
    pit: Array
    #: Whether the rows predict each other down to the noise floor, which leaves only rounding.
    is_rounding: bool
    #: Whether the residuals are errors of interpolation and not noise, as for a simulator's runs.
    is_exact: bool
    #: Whether `auto_gp` chose the model, so that no remedy need point to it.
    is_chosen: bool
    #: Whether each is drawn at random from those that its count, class or limit allows.
    is_randomised: bool
    #: The rows' own y.
    y: Array
    #: For counts and classes, each row's leave-one-out probability of 0, as (draw of θ, row).
    chances_of_zero: Array

    @classmethod
    def of(cls, posterior: Posterior, seed: Seed, workers: Workers) -> "Residuals":
        """The residuals of the data and of replicates, at a few draws of θ."""
        # Given θ, a subset of the rows is itself a data set from the model.
        data = posterior.data.take(pointwise_rows(len(posterior.data.y)))
        rows, is_whole = np.arange(len(data.y)), len(data.y) == len(posterior.data.y)
        marginal = posterior.marginal
        if not is_whole:
            marginal = marginal.of_rows(data).ready().near(posterior.thetas[0])
        modelled = marginal.ready().modelled
        count = _FEW_SETTINGS if len(rows) > MANY_ROWS else _SETTINGS
        thetas, (*streams, last) = posterior.spaced(count), generator(seed).spawn(count + 1)
        places, chances = last.random(len(rows)), np.zeros((count, len(rows)))
        z, fitted = np.empty((2, count, 1 + _REPLICATES, len(rows)))
        above_floor, noise_share, variance = np.full((3, count), np.inf)

        sizes = posterior.process.outputs.sizes_at(data.X)

        def randomised(k: int) -> Array:
            found = randomised_residuals(marginal, thetas[k], places, _REPLICATES, streams[k])
            z[k], fitted[k], chances[k] = found.z, found.fitted, found.chances_of_zero
            return found.pit

        def gaussian(k: int) -> Array:
            theta, conditional = thetas[[k]], marginal.condition(thetas[[k]])
            replicates = replicated_values(marginal, conditional, _REPLICATES, streams[k])
            values = np.vstack([conditional.batch.sites.values, replicates])
            Y, errors, sd = errors_in_y(marginal, conditional, values)
            z[k], fitted[k] = errors / sd, Y - errors
            above_floor[k] = np.median(sd**2 / marginal.floor(theta))
            noise_share[k] = np.median(marginal.site_variances(thetas[k]) / sd**2)
            variance[k] = np.median((sd / sizes) ** 2)
            return marginal.predictive(theta, data, *conditional.leave_one_out(rows)).cdf(data.y)

        fill = gaussian if isinstance(posterior.structure.observation_model, Noise) else randomised
        pit = np.vstack(list(workers.map(fill, range(count)))).mean(axis=0)
        is_rounding = np.median(above_floor) < 100 and np.abs(z[:, 0].mean(axis=0)).max() < 5
        on_one_scale = partial(_on_one_scale, posterior.process, modelled)
        is_exact = np.median(noise_share) < _EXACT_NOISE_SHARE
        is_exact &= np.median(variance) < _EXACT_VARIANCE_SHARE * on_one_scale(modelled.y).var()
        fitted = on_one_scale(fitted)
        flags = bool(is_rounding), bool(is_exact), posterior.is_chosen, fill is randomised
        return cls(posterior.structure, modelled, z, fitted, pit, *flags, data.y, chances)

    @property
    def formula(self) -> Likelihood | None:
        """The model's `likelihood`, unless y is f plus noise."""
        model = self.structure.observation_model
        return model.formula if isinstance(model, Linked) else None

    @property
    def noise(self) -> ObservationModel:
        """The noise model, whether or not some rows are censored."""
        model = self.structure.observation_model
        return model.noise if isinstance(model, CensoredNoise) else model

    @property
    def process(self) -> Process:
        """The prior of f."""
        return self.structure.process

    @property
    def observed(self) -> Array:
        """The data's own residuals in sds, averaged over the draws of θ."""
        return self.z[:, 0].mean(axis=0)

    @property
    def rougher_kernel(self) -> str:
        """The last clause of a remedy; nothing, if a rougher kernel is not what is needed."""
        is_rough = any(isinstance(nu, float) and nu <= 0.5 for nu in self._orders)
        if is_rough or self.is_exact or self.logs or self.structure.slopes:
            return ""
        return ", or try a rougher kernel such as bg.Matern12()"

    @property
    def smoother_kernel(self) -> str:
        """The first clause of a remedy; nothing, if the kernel is as smooth as any."""
        return "a smoother kernel such as bg.SE(), or " if any(self._orders) else ""

    @property
    def transform_of_y(self) -> str:
        """A remedy's words for the transform that suits y's range, or for a change from it."""
        if not self.structure.transform.is_identity:
            return "no transform"
        has_error_bars = "noise_sd" in self.data.row_data
        if has_error_bars or (self.data.y <= 0).any():
            return "a transform of y"
        return 'transform="log"' + (' or transform="logit"' if (self.data.y < 1).all() else "")

    @property
    def _orders(self) -> list[Setting | None]:
        return [leaf.setting_for("smoothness") for leaf in self.process.leaves]

    @property
    def logs(self) -> str:
        """A sentence that advises logs of the inputs that span decades; nothing, if none does."""
        X = self.data.X
        lowest, low, median, high = np.quantile(X, [0, 0.05, 0.5, 0.95], axis=0)
        # A few zeros, such as a control's dose, do not change that. A column of switches does.
        is_crowded = (lowest >= 0) & (np.mean(X == 0, axis=0) < 0.25) & (median < high / 10)
        is_crowded &= high > _CROWDED_FACTOR * low
        is_crowded[self.process.level_columns] = False
        if not (names := self.data.schema.names_at(np.flatnonzero(is_crowded))):
            return ""
        zeros = " Add its smallest value above 0 first." if (lowest[is_crowded] == 0).any() else ""
        return (
            f"First try the log of {listing(names, 4)} in its place: it spans several decades, so "
            f"most rows are crowded at its low end.{zeros}"
        )

    @property
    def covariate_count(self) -> int:
        """How many covariates there are: the inputs, and then the fitted value."""
        return self.data.X.shape[1] + 1

    def covariate(self, k: int) -> Array:
        """Covariate k, which broadcasts against z. Each data set has its own fitted values."""
        return self.data.X[None, None, :, k] if k < self.data.X.shape[1] else self.fitted

    def observed_covariate(self, k: int) -> Array:
        """Covariate k for the observed data, as a vector over the rows."""
        return self.covariate(k)[:, 0].mean(axis=0)

    def covariate_name(self, k: int) -> str:
        """What a message calls covariate k."""
        fitted = f"the fitted {self.structure.observation_model.link.label('value')}"
        return [*map(repr, self.data.schema.names), fitted][k]

    def trend(self, values: Array, k: int) -> Array:
        """How far `values` follow a covariate, in standard deviations of what chance gives."""
        if k in self.process.level_columns:
            return _differences(values, self.data.X[:, k])
        if k < self.data.X.shape[1]:
            return _smooth_trend(values, self.covariate(k))
        # A setting at a time, since here each temporary is as large as z.
        pairs = zip(values[:, None], self.fitted[:, None], strict=True)
        return np.concatenate([_smooth_trend(*pair) for pair in pairs])


class Test(NamedTuple):
    """A Monte Carlo test: where the data rank among the data sets that the model made."""

    p_value: float
    #: Which of several statistics looked worst for the data.
    worst: int = 0

    @classmethod
    def of(cls, *statistics: Array) -> "Test":
        """Rank the data by the largest of these (setting, data set) arrays; large is bad."""
        largest = np.max(statistics, axis=0)
        exceeding = (largest[:, 1:] >= largest[:, :1]).sum()
        worst = np.argmax([statistic[:, 0].mean() for statistic in statistics])
        return cls(float((1 + exceeding) / (1 + largest[:, 1:].size)), int(worst))

    @property
    def fails(self) -> bool:
        """Whether the p-value is below `LEVEL`."""
        return self.p_value < LEVEL

    def finding(self, evidence: str, remedy: str) -> Finding:
        """The verdict, with the p-value added to the evidence. Only a failure keeps its remedy."""
        shown = "p < 0.002" if self.p_value < 0.002 else f"p = {self.p_value:.2g}"
        if self.fails:
            return Finding("fail", f"{evidence} ({shown}).", remedy, self.p_value)
        return Finding("ok", f"{evidence} ({shown}).", p_value=self.p_value)


def _on_one_scale(process: Process, data: Data, values: Array) -> Array:
    """Values for these rows; under several outputs, each about its own output's mean and size."""
    if (factor := process.outputs.factor) is None:
        return values
    centres = Spread(data.X, data.y).means_of(factor)[factor.codes(data.X)]
    return (values - centres) / process.outputs.sizes_at(data.X)


def relative(power: Array) -> Array:
    """`power` over its mean across the data sets, the observed one too, to stay exchangeable."""
    return power / np.maximum(power.mean(axis=1, keepdims=True), np.finfo(float).tiny)


def centred_ranks(values: Array) -> Array:
    """Ranks along the last axis, spread over (−1, 1). Ties share one."""
    from scipy.stats import rankdata

    return (2 * rankdata(values, axis=-1) - 1) / values.shape[-1] - 1


def _differences(values: Array, levels: Array) -> Array:
    """Levels have no order, so each counts alike, as in an analysis of variance."""
    order = np.argsort(levels, kind="stable")
    _, starts = np.unique(levels[order], return_index=True)
    centred = (values - values.mean(axis=-1, keepdims=True))[..., order]
    powers = relative(np.add.reduceat(centred, starts, axis=-1).round(9) ** 2)
    return (powers.sum(axis=-1) - len(starts)) / np.sqrt(2 * len(starts))


def _smooth_trend(values: Array, covariate: Array) -> Array:
    """Neyman's smooth test: how far `values` follow a low polynomial in the covariate's rank."""
    ranks, total, scores = centred_ranks(covariate), np.zeros(()), []
    for degree in range(1, _DEGREES + 1):
        shape = eval_legendre(degree, ranks)
        shape = (shape - shape.mean(axis=-1, keepdims=True)).round(12)  # a constant becomes 0
        total = total + relative(np.vecdot(values, shape) ** 2)
        scores.append((total - degree) / np.sqrt(2 * degree))
    return np.max(scores, axis=0)
