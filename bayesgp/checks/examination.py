"""Runs every check once, and keeps the evidence for the plots."""

import xarray as xr

from bayesgp.checks import computation, noise_shape, sensitivity, structure
from bayesgp.checks.findings import Report, not_applicable
from bayesgp.checks.residuals import Residuals
from bayesgp.common import Seed
from bayesgp.trace import Fit
from bayesgp.workers import Workers

_LEAST_ROWS = 8
_OF_RESIDUALS = ("calibration", "outliers", "changing_noise", "leftover_structure")


class Examination:
    def __init__(self, idata: xr.DataTree, random_seed: Seed = 0) -> None:
        self.idata, self.fit = idata, Fit.of(idata)
        self.pareto_k = computation.pareto_k(idata, self.fit)
        self.residuals: Residuals | None = None
        findings = {
            "convergence": computation.convergence(idata),
            "loo_reliability": computation.loo_reliability(self.fit, self.pareto_k),
        }
        if len(self.fit.data.y) < _LEAST_ROWS:
            too_few = not_applicable(f"residuals say nothing with under {_LEAST_ROWS} rows")
            findings |= dict.fromkeys(_OF_RESIDUALS, too_few)
        else:
            with Workers() as workers:
                self.residuals = residuals = Residuals.of(self.fit, random_seed, workers)
                self.pit = noise_shape.loo_pit(idata, residuals, self.pareto_k is not None)
                findings["calibration"] = noise_shape.calibration(residuals, self.pit)
                findings["outliers"] = noise_shape.outliers(residuals)
                findings["changing_noise"], self.noisiest = noise_shape.changing_noise(
                    residuals, workers
                )
                findings["leftover_structure"], self.patterned = structure.leftover(
                    residuals, workers
                )
        findings["prior_sensitivity"] = sensitivity.prior_sensitivity(idata, self.fit)
        self.report = Report(findings)
