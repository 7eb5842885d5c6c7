"""Runs every check once, and keeps the evidence for the plots."""

import xarray as xr

from bayesgp.base.arguments import Seed
from bayesgp.checks import computation, leftover_structure, noise_shape, sensitivity
from bayesgp.checks.approximation import approximation
from bayesgp.checks.findings import Finding, Report, not_applicable
from bayesgp.checks.residuals import Residuals
from bayesgp.runtime.workers import Workers
from bayesgp.trace.posterior import Fit

_LEAST_ROWS = 8
_OF_RESIDUALS = ("calibration", "outliers", "changing_noise", "leftover_structure")


class Examination:
    def __init__(self, idata: xr.DataTree, random_seed: Seed = 0) -> None:
        self.idata, self.fit = idata, Fit.of(idata)
        self.pareto_k = computation.pareto_k(idata, self.fit)
        self.residuals: Residuals | None = None
        findings = {
            "convergence": computation.convergence(idata),
            "approximation": approximation(idata),
            "loo_reliability": computation.loo_reliability(self.fit, self.pareto_k),
        }
        with Workers(task_bytes=self.fit.solver.task_bytes) as workers:
            findings |= self._of_residuals(random_seed, workers)
        findings["prior_sensitivity"] = sensitivity.prior_sensitivity(idata, self.fit)
        self.report = Report(findings)

    def _of_residuals(self, seed: Seed, workers: Workers) -> dict[str, Finding]:
        if len(self.fit.data.y) < _LEAST_ROWS:
            reason = f"residuals say nothing with under {_LEAST_ROWS} rows"
            return dict.fromkeys(_OF_RESIDUALS, not_applicable(reason))
        if (residuals := Residuals.of(self.fit, seed, workers)).is_rounding:
            reason = "the other rows predict each one exactly, so residuals are only rounding"
            return dict.fromkeys(_OF_RESIDUALS, not_applicable(reason))
        self.residuals = residuals
        self.pit = noise_shape.loo_pit(self.idata, residuals, self.pareto_k is not None)
        changing, self.noisiest = noise_shape.changing_noise(residuals, workers)
        leftover, self.patterned = leftover_structure.leftover(residuals, workers)
        calibration = noise_shape.calibration(residuals, self.pit, len(self.fit.data.y))
        outliers = noise_shape.outliers(residuals, self.fit)
        return dict(zip(_OF_RESIDUALS, [calibration, outliers, changing, leftover], strict=True))
