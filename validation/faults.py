"""How often `check` raises a false alarm, and how often it finds a planted fault."""

import numpy as np

import bayesgp as bg
from validation.common import alarm_rate, failed_checks, fit, repeat
from validation.families import FAMILIES

ROWS, NOISE = 200, 0.2


def curve(rng):
    """x, a wave of amplitude 1 with one to two periods over its range, and Gaussian noise."""
    x = rng.uniform(0, 10, ROWS)
    wave = np.sin(2 * np.pi * (x / rng.uniform(5, 10) + rng.uniform()))
    return x, wave, NOISE * rng.normal(size=ROWS)


def gross_outliers(rng):
    x, f, noise = curve(rng)
    noise[: ROWS // 20] = NOISE * rng.uniform(5, 10, ROWS // 20) * rng.choice([-1, 1], ROWS // 20)
    return bg.GP(x, f + noise)


def growing_noise(rng):
    x, f, noise = curve(rng)
    return bg.GP(x, f + noise * (1 + 0.4 * x) / 3)


def line_through_a_curve(rng):
    x, _, noise = curve(rng)
    return bg.LinearModel(x, 0.1 * x + 0.02 * (x - 5) ** 2 + noise)


def missed_cycle(rng):
    x, f, noise = curve(rng)
    return bg.GP(x, f + NOISE * np.sin(2 * np.pi * x / rng.uniform(0.2, 0.5)) + noise)


FAULTS = {
    "5% gross outliers": (gross_outliers, "outliers"),
    "noise that grows fivefold": (growing_noise, "changing_noise"),
    "a line through a curve": (line_through_a_curve, "leftover_structure"),
    "a missed cycle": (missed_cycle, "leftover_structure"),
}


def is_found(fault, rng):
    plant, finding = FAULTS[fault]
    # These findings use ten draws, so a short run gives what a long one would.
    return finding in failed_checks(fit(plant(rng), rng, draws=50, tune=150, predictive=False))


def power():
    for fault, (_, finding) in FAULTS.items():
        found = repeat(is_found, fault, 100)
        yield np.mean(found) >= 0.9, f"{fault}: {finding} fails in {sum(found)} of {len(found)}"


def alarms_with_default_priors(case, rng):
    name, rows, method = case
    _, x, _, y = FAMILIES[name].simulate(rows, rng)
    noise = {"Student-t": bg.StudentTNoise(), "varying": bg.VaryingNoise()}.get(name)
    return failed_checks(fit(bg.GP(x, y, noise=noise), rng, method))


def false_alarms():
    for name, rows, method in [
        ("Matérn 5/2", 40, "mcmc"),
        ("Matérn 5/2", ROWS, "mcmc"),
        ("Matérn 5/2", ROWS, "map"),
        ("Student-t", 60, "map"),
        ("varying", 60, "map"),
    ]:
        failures = repeat(alarms_with_default_priors, (name, rows, method), 100)
        yield alarm_rate(f"{name}, {rows} rows, default priors, {method}", failures)
