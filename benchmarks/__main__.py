"""Run the benchmarks, all or by name, on an otherwise idle machine. See docs/performance.md."""

import argparse
import os
import sys
import tempfile
import warnings

# What pm.gp has to compile must not depend on earlier runs. PyTensor reads this on import.
cache = tempfile.TemporaryDirectory()
os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache.name}"

from benchmarks import (  # noqa: E402
    accuracy,
    competitions,
    cost,
    forecasting,
    hierarchical,
    latent_cases,
    likelihoods,
    outcomes,
    questions,
    repeated,
    sampling,
    satellite,
    scale,
    structure,
    sweep,
    tables,
)

BENCHMARKS = {
    "gradient": cost.gradient,
    "small-gradient": cost.small_gradient,
    "marginal": cost.marginal,
    "free-order": cost.free_order,
    "memory": cost.memory,
    "predict": cost.predict,
    "linear": cost.linear,
    "cold-start": sampling.cold_start,
    "motorcycle": sampling.motorcycle,
    "concrete": sampling.concrete,
    "mauna-loa": sampling.mauna_loa,
    "predictive": repeated.predictive,
    "one-row": repeated.one_row,
    "check": repeated.check,
    "table": tables.ordinary,
    "large-table": tables.large,
    "map": tables.point_estimate,
    "concrete-table": tables.concrete,
    "many-inputs": tables.many_inputs,
    "sweep-rows": sweep.by_rows,
    "sweep-inputs": sweep.by_inputs,
    "start-up": sweep.start_up,
    "power-plant": tables.power_plant,
    "surrogate": tables.surrogate,
    "many-rows": tables.many_rows,
    "wide": tables.wide,
    "few-rows": tables.few_rows,
    "kalman": scale.kalman,
    "state-space": scale.state_space,
    "weight-space": scale.weight_space,
    "hsgp": scale.hsgp,
    "satellite": satellite.ours,
    "satellite-axes": lambda: satellite.ours(isotropic=False, draws=500),
    "gpboost": satellite.gpboost,
    "births": scale.births,
    "growth": scale.growth,
    "noise": accuracy.noise_models,
    "latent-agreement": likelihoods.agreement,
    "published-scores": likelihoods.published_scores,
    "ripley": lambda: likelihoods.race(latent_cases.ripley(), 300, 1_000),
    "coal": lambda: likelihoods.race(latent_cases.coal(), 200, 500),
    "finland": lambda: likelihoods.race_against_the_clock("finland", 180),
    "hierarchical": hierarchical.race,
    "student": likelihoods.student,
    "student-cost": likelihoods.student_against_gaussian,
    "student-many-rows": likelihoods.student_many_rows,
    "aircraft": likelihoods.aircraft,
    "survey": likelihoods.survey,
    "hemlock": likelihoods.hemlock,
    "ratings-and-shares": outcomes.regressions,
    "cod": outcomes.cod,
    "cod-mesh": outcomes.cod_on_a_mesh,
    "cod-held-out": outcomes.cod_held_out,
    "outcomes-latent": outcomes.against_latent,
    "tweedie-cost": outcomes.tweedie_against_gamma,
    "floored-sites": outcomes.floored_sites,
    "monotone": outcomes.monotone,
    "borehole": outcomes.borehole,
    "planet": structure.planet,
    "jura": structure.jura,
    "exchange-rates": structure.exchange_rates,
    "nile": structure.nile,
    "warped-motorcycle": structure.warped_motorcycle,
    "rotation": structure.rotation,
    "celerite": structure.against_celerite,
    "accuracy": accuracy.held_out,
    "competitions": competitions.six_collections,
    "car-parts": competitions.car_parts,
    "prices": competitions.prices,
    "demand": competitions.demand,
    "command": forecasting.command,
    "retail": forecasting.retail,
    "seat-belts": forecasting.seat_belts,
    "autostat": forecasting.automatic_statistician,
    "births-forecast": forecasting.births,
    "auto-concrete": forecasting.concrete,
    "mixed": questions.mixed_models,
    "bambi": questions.against_bambi,
    "wage": questions.wage,
    "maps": questions.maps,
    "stations": questions.stations,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", choices=list(BENCHMARKS), metavar="NAME")
warnings.filterwarnings("ignore", module="sklearn")
missed = False
for name in parser.parse_args().names or BENCHMARKS:
    print(f"\n{name}", flush=True)
    for line in BENCHMARKS[name]():
        print(f"  {line}", flush=True)
        missed |= "MISSED" in line
sys.exit(missed)
