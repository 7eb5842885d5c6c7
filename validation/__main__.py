"""Run the simulation studies, all or by name. See docs/validation.md."""

import argparse
import sys
import time

from validation import (
    calibration,
    faults,
    forecasts,
    likelihoods,
    periods,
    questions,
    shapes,
    structure,
)

STUDIES = {
    "calibration": calibration.core,
    "extensions": calibration.extensions,
    "wrong-prior": calibration.wrong_prior,
    "coverage": calibration.coverage,
    "false-alarms": faults.false_alarms,
    "power": faults.power,
    "likelihoods": likelihoods.calibration,
    "outcomes": lambda: likelihoods.calibration(likelihoods.OUTCOMES),
    "constraint": shapes.against_rejection,
    "contradiction": shapes.contradiction,
    "gradients": shapes.gradients,
    "count-faults": likelihoods.power,
    "structure": structure.calibration,
    "period": periods.free_period,
    "invented": forecasts.invented_structure,
    "totals": forecasts.grand_totals,
    "forecast": forecasts.forecast_finding,
    "answers": questions.coverage,
    "growth": questions.growth,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(STUDIES), metavar="NAME")
    failures = 0
    for name in parser.parse_args().names or STUDIES:
        start = time.perf_counter()
        print(f"\n{name}", flush=True)
        for passed, line in STUDIES[name]():
            print(f"  {'ok  ' if passed else 'FAIL'}  {line}", flush=True)
            failures += not passed
        print(f"  ({time.perf_counter() - start:.0f} s)")
    sys.exit(failures > 0)
