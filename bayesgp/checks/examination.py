"""Runs every check once, and keeps the evidence for the plots."""

from dataclasses import replace

import xarray as xr

from bayesgp.base.arguments import Seed
from bayesgp.checks import computation, leftover_structure, noise_shape, sensitivity
from bayesgp.checks.approximation import approximation
from bayesgp.checks.findings import Finding, Report, not_applicable
from bayesgp.checks.forecasts import forecast_finding
from bayesgp.checks.residuals import Residuals
from bayesgp.runtime.workers import Workers
from bayesgp.trace.copied_rows import harmful_copies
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
        findings = {
            "convergence": computation.convergence(self.posterior),
            "approximation": approximation(self.posterior),
            "loo_reliability": computation.loo_reliability(self.posterior, self.pareto_k),
        }
        with self.posterior.workers(cores) as workers:
            findings |= self._of_residuals(random_seed, workers)
            findings["prior_sensitivity"] = sensitivity.prior_sensitivity(self.posterior)
            findings["forecast"] = forecast_finding(
                self.posterior, horizon, random_seed, cores, workers
            )
        self.report = Report(findings)

    def _of_residuals(self, seed: Seed, workers: Workers) -> dict[str, Finding]:
        if copies := harmful_copies(self.posterior):
            skipped = not_applicable("a row's copy predicts it, so its residual says nothing")
            remedy = f"Intervals are too narrow: {', or '.join(copies.remedies)}."
            failure = Finding("fail", f"{copies.cause}.", remedy)
            return dict.fromkeys(_OF_RESIDUALS, skipped) | {"calibration": failure}
        if len(self.posterior.data.y) < _LEAST_ROWS:
            reason = f"residuals say nothing with under {_LEAST_ROWS} rows"
            return dict.fromkeys(_OF_RESIDUALS, not_applicable(reason))
        if (residuals := Residuals.of(self.posterior, seed, workers)).is_rounding:
            reason = "the other rows predict each one exactly, so residuals are only rounding"
            return dict.fromkeys(_OF_RESIDUALS, not_applicable(reason))
        self.residuals = residuals
        self.pit = noise_shape.loo_pit(self.posterior, residuals, self.pareto_k is not None)
        changing, self.noisiest = noise_shape.changing_noise(residuals, workers)
        leftover, self.patterned = leftover_structure.leftover(residuals, workers)
        calibration = noise_shape.calibration(residuals, self.pit, len(self.posterior.data.y))
        outliers = noise_shape.outliers(residuals, self.posterior)
        # Rows that are crowded at one end of an input can make any of the four fail.
        found = [
            each if each.ok else replace(each, remedy=f"{residuals.logs} {each.remedy}".strip())
            for each in (calibration, outliers, changing, leftover)
        ]
        return dict(zip(_OF_RESIDUALS, found, strict=True))
