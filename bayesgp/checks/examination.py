"""Runs every check once, and keeps the evidence for the plots."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayesgp.base.arguments import Seed, generator
from bayesgp.checks import computation, discrete, leftover_structure, noise_shape, sensitivity
from bayesgp.checks.approximation import approximation
from bayesgp.checks.findings import Finding, Report, not_applicable
from bayesgp.checks.forecasts import forecast_finding
from bayesgp.checks.new_groups import new_groups
from bayesgp.checks.outputs import shared_lengthscales
from bayesgp.checks.residuals import Residuals
from bayesgp.checks.row_scatter import row_scatter
from bayesgp.checks.slopes import of_slopes
from bayesgp.checks.stationarity import stationarity
from bayesgp.checks.wrong_kind import wrong_kind
from bayesgp.data.classes import ClassSchema
from bayesgp.data.copies import copies_in_words
from bayesgp.runtime.workers import Workers
from bayesgp.trace.posterior import Posterior

_LEAST_ROWS = 8
_OF_RESIDUALS = ("calibration", "outliers", "changing_noise", "leftover_structure")


class Examination:
    """All the checks of one trace: `report` holds the findings, and the rest their evidence."""

    def __init__(
        self,
        idata: xr.DataTree,
        random_seed: Seed = 0,
        cores: int | None = None,
        horizon: int | None = None,
    ) -> None:
        self.idata, self.posterior = idata, Posterior.of(idata)
        self.pareto_k = computation.pareto_k(self.posterior)
        self.residuals: Residuals | None = None
        self.reliability: discrete.Reliability | None = None
        self.tallies: dict[str, discrete.Tally] = {}
        findings = {
            "convergence": computation.convergence(self.posterior),
            "approximation": approximation(self.posterior),
            "loo_reliability": computation.loo_reliability(self.posterior, self.pareto_k),
        }
        with self.posterior.workers(cores) as workers:
            findings |= of_slopes(self.posterior, random_seed, cores)
            findings |= self._of_residuals(random_seed, workers)
            is_testable = self.residuals is not None and not self.posterior.process.is_linear
            if note := is_testable and stationarity(self.posterior, random_seed):
                findings["stationarity"] = note
            if of_groups := is_testable and new_groups(self.posterior, random_seed):
                findings["new_groups"] = of_groups
            if of_outputs := shared_lengthscales(self.posterior, workers):
                findings["outputs"] = of_outputs
            findings["prior_sensitivity"] = sensitivity.prior_sensitivity(self.posterior)
            findings["forecast"] = forecast_finding(
                self.posterior, horizon, random_seed, cores, workers
            )
        self.report = Report(findings)

    def _of_residuals(self, seed: Seed, workers: Workers) -> dict[str, Finding]:
        model = self.posterior.structure.observation_model
        has_two_classes = type(schema := self.posterior.data.schema) is ClassSchema
        has_zeros = model.has_mass_at(np.zeros(1)).all() and not isinstance(schema, ClassSchema)
        has_counts = has_zeros and model.is_discrete
        tallied = {"overdispersion": has_counts, "excess_zeros": has_zeros}
        names = [*_OF_RESIDUALS, *(name for name, applies in tallied.items() if applies)]
        # A trace of format 1 or 2 may hold copies.
        if (distinct := model.without_copies(self.posterior.data)).copies:
            skipped = not_applicable("a row's copy predicts it, so its residual says nothing")
            remedy = "Intervals are too narrow. Fit again, and each will count once."
            failure = Finding("fail", f"{copies_in_words(distinct)}.", remedy)
            return dict.fromkeys(names, skipped) | {"calibration": failure}
        if len(self.posterior.data.y) < _LEAST_ROWS:
            reason = f"residuals say nothing with under {_LEAST_ROWS} rows"
            return dict.fromkeys(names, not_applicable(reason))
        if lack := model.why_without("cdf"):
            return dict.fromkeys(names, not_applicable(f"{lack}, which residuals need"))
        if (residuals := Residuals.of(self.posterior, seed, workers)).is_rounding:
            reason = "the other rows predict each one exactly, so residuals are only rounding"
            return dict.fromkeys(names, not_applicable(reason))
        self.residuals = residuals
        found = dict.fromkeys(names, not_applicable("a class has no scatter of its own"))
        found["leftover_structure"], self.patterned = leftover_structure.leftover(
            residuals, workers
        )
        if has_two_classes:
            found["calibration"], self.reliability = discrete.class_calibration(
                residuals, generator(seed)
            )
        else:
            found |= self._of_scatter(residuals, workers)
        if has_counts:
            tally = discrete.overdispersion(residuals, row_scatter(self.posterior))
            found["overdispersion"], self.tallies["overdispersion"] = tally
        if has_zeros:
            tally = discrete.excess_zeros(residuals, generator(seed))
            found["excess_zeros"], self.tallies["excess_zeros"] = tally
        # The wrong likelihood, or rows crowded at one end of an input, can make any of them fail.
        kind = wrong_kind(self.posterior)
        first = "First see the finding likelihood." if kind else residuals.logs
        found = {
            name: each if each.ok else replace(each, remedy=f"{first} {each.remedy}".strip())
            for name, each in found.items()
        }
        return found if kind is None else {"likelihood": kind} | found

    def _of_scatter(self, residuals: Residuals, workers: Workers) -> dict[str, Finding]:
        self.pit = noise_shape.loo_pit(self.posterior, residuals, self.pareto_k is not None)
        changing, self.noisiest = noise_shape.changing_noise(residuals, workers)
        return {
            "calibration": noise_shape.calibration(residuals, self.pit, len(self.posterior.data.y)),
            "outliers": noise_shape.outliers(residuals, self.posterior),
            "changing_noise": changing,
        }
