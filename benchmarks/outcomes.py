"""Amounts, shares, ratings, slopes and monotone curves: against published fits and peers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import bayesgp as bg
from benchmarks.common import data_file, timed, verdict
from benchmarks.latent_cases import Case
from benchmarks.likelihoods import ep_error, fit, race
from benchmarks.sampling import least_ess

QUIET = {"random_seed": 1, "progressbar": False}
#: Each file's formula, its likelihood, and the published estimates with their standard errors.
REGRESSIONS = {
    "wine_bitterness": (
        "rating ~ temp + contact + (1 | judge)",
        bg.Ordinal(),
        {"temp[warm]": (3.06, 0.60), "contact[yes]": (1.83, 0.51)},
    ),
    "gasoline_yield": ("`yield` ~ C(batch) + temp", bg.Beta(), {"temp": (0.01097, 0.00041)}),
}
COD = "density ~ s(X, Y, kernel='Matern32') + s(depth)"
#: sdmTMB's 95% intervals.
PUBLISHED_COD = {"power": (1.56, 1.60), "dispersion": (11.9, 13.5)}
BOREHOLE_BOX = [
    [0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855],
    [0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045],
]


def read(name):
    return pd.read_csv(data_file(f"{name}.csv"))


def regressions():
    for name, (formula, likelihood, published) in REGRESSIONS.items():
        seconds, idata = timed(fit, bg.from_formula(formula, read(name), likelihood=likelihood))
        means = bg.weight_posterior(idata).mean.to_series()
        gap = max(abs(means[term] - value) / se for term, (value, se) in published.items())
        yield f"{name}, in {seconds:.1f} s: {gap:.2f} se away, {verdict(gap / 0.3, most=1)}"


def against_sdmtmb(idata):
    for name, (lower, upper) in PUBLISHED_COD.items():
        median = idata.posterior[name].median().item()
        yield f"{name} {median:.4g}: {'met' if lower < median < upper else 'MISSED'}"


def cod():
    model, grid = bg.from_formula(COD, read("pcod"), likelihood=bg.Tweedie()), read("pcod_grid")
    fitting, idata = timed(fit, model)
    mapping, _ = timed(bg.predict, idata, grid)
    summing, total = timed(bg.total, idata, grid, weights=np.full(len(grid), 4.0), of="mu", **QUIET)
    ess, _ = least_ess(idata, list(idata.posterior))
    yield f"{idata.attrs['solver']}, least ESS {ess:.0f}; {ep_error(idata)}"
    yield from against_sdmtmb(idata)
    yield f"the total is {total.iloc[0].round().to_dict()} kg"
    yield (
        f"fit {fitting:.0f} s, map {mapping:.0f} s, total {summing:.0f} s; over 5 minutes, "
        + verdict((fitting + mapping + summing) / 300, most=1)
    )


def cod_on_a_mesh():
    """sdmTMB's field has a knot every 10 km, so that it takes all finer detail for scatter."""
    table, space = read("pcod"), bg.SE(on=["X", "Y"], isotropic=True, lengthscale=10)
    model = bg.GP(table, table.density, space + bg.Matern52(on="depth"), likelihood=bg.Tweedie())
    yield from against_sdmtmb(fit(model, method="map", predictive=False))


def tweedie_log_density(y, mean, power, dispersion):
    counts = np.arange(1, 200)[:, None, None]
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    amounts = stats.gamma(
        counts * (2 - power) / (power - 1), scale=mean / rate / (2 - power) * (power - 1)
    )
    terms = stats.poisson.logpmf(counts, rate) + amounts.logpdf(np.where(y > 0, y, 1))
    return np.where(y > 0, special.logsumexp(terms, axis=0), -rate)


def cod_held_out():
    """GPBoost has no sums of kernels, so it gets a cubic in the log of the depth."""
    import gpboost

    table = read("pcod")
    is_held_out = np.random.default_rng(0).random(len(table)) < 0.2
    training, test = table[~is_held_out], table[is_held_out]
    seconds, idata = timed(fit, bg.from_formula(COD, training, likelihood=bg.Tweedie()))
    ours = bg.predict(idata, test, y=test.density).log_density.to_numpy()
    (places, design), (new_places, new_design) = (
        (part[["X", "Y"]].to_numpy(), np.vander(np.log(part.depth / 150), 4))
        for part in (training, test)
    )
    options = {"cov_function": "matern_ard", "cov_fct_shape": 1.5, "gp_approx": "vecchia"}
    peer = gpboost.GPModel(gp_coords=places, likelihood="tweedie", **options)
    running, _ = timed(peer.fit, y=training.density.to_numpy(), X=design)
    asked = {"predict_response": False, "predict_var": True}
    f = peer.predict(gp_coords_pred=new_places, X_pred=new_design, **asked)
    dispersion, power = np.ravel(peer.get_aux_pars())[:2]
    nodes, weights = special.roots_hermitenorm(60)
    means = np.exp(f["mu"] + np.sqrt(f["var"]) * nodes[:, None])
    given_f = tweedie_log_density(test.density.to_numpy(), means, power, dispersion)
    theirs = special.logsumexp(given_f, axis=0, b=weights[:, None] / weights.sum())
    yield (
        f"log score {ours.mean():.4f} in {seconds:.0f} s, against GPBoost's {theirs.mean():.4f} in "
        f"{running:.0f} s (se of the gap {stats.sem(ours - theirs):.4f}; its power {power:.3f})"
        + " (MISSED)"
        * bool(ours.mean() < theirs.mean())
    )


def monotone_draws(model, x, sign):
    """Yield the verdicts on a fit and 400 curves, and return the curves."""
    fitting, idata = timed(fit, model)
    drawing, drawn = timed(bg.sample_functions, idata, x, draws=400, **QUIET)
    rising = sign * drawn.predictions.mu.values[0]
    turns = (np.maximum.accumulate(rising, axis=1) - rising).max(axis=1)
    kept = np.mean(turns <= 0.02 * np.ptp(rising, axis=1))
    yield f"{kept:.1%} of the draws never turn back by 2%: {verdict(kept / 0.95, least=1)}"
    yield f"fit {fitting:.1f} s, draws {drawing:.1f} s: {verdict((fitting + drawing) / 20, most=1)}"
    return rising


def monotone():
    grass, doses = read("ryegrass"), np.linspace(0, 30, 601)
    rising = yield from monotone_draws(bg.GP(grass.conc, grass.rootl, decreasing="conc"), doses, -1)
    halves = doses[np.argmax(rising > rising[:, [0, -1]].mean(axis=1, keepdims=True), axis=1)]
    gap = abs(np.median(halves) - 3.06) / 0.19
    found = f"half the effect at {np.median(halves):.2f} ± {halves.std():.2f}"
    yield f"{found}: {verdict(gap / 2, most=1)}"
    lives = read("broffitt_mortality")
    model = bg.GP(lives.age, lives.y, likelihood=bg.Poisson(lives.N), increasing="age")
    yield from monotone_draws(model, np.linspace(35, 64, 300), 1)


def flow(X):
    radius, reach, upper, high, lower, low, length, conductivity = X.T
    logs = np.log(reach / radius)
    drag = 1 + 2 * length * upper / (logs * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (high - low) / (logs * drag)


def borehole():
    test, errors, seconds = np.random.default_rng(0).uniform(*BOREHOLE_BOX, (1_000, 8)), [], []
    for seed in range(3):
        X = stats.qmc.scale(stats.qmc.LatinHypercube(8, rng=seed).random(20), *BOREHOLE_BOX)
        slopes = {k: flow(X + 1e-20j * step).imag / 1e-20 for k, step in enumerate(np.eye(8))}
        for given in (None, slopes):
            took, idata = timed(fit, bg.GP(X, flow(X), slopes=given))
            errors.append(bg.predict(idata, test, draws=100).f_mean.values - flow(test))
            seconds.append(took)
    plain, sloped = np.sqrt(np.mean(np.reshape(errors, (3, 2, -1)) ** 2, axis=(0, 2)))
    yield f"RMSE {plain:.2f}, and {sloped:.2f} with slopes, in {np.mean(seconds[1::2]):.0f} s"
    yield verdict(sloped / plain, most=0.33)


def simulated(name):
    """200 rows of a smooth function of one input, with the likelihood's twin in PyMC."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(0, 10, 200)})
    f = np.sin(X.x.to_numpy()) + X.x.to_numpy() / 10
    y = {
        "Gamma": rng.gamma(3, np.exp(f) / 3),
        "Tweedie": rng.gamma(rng.poisson(np.exp(f / 2))) * np.exp(f / 2),
        "Beta": rng.beta(20 * special.expit(f), 20 * special.expit(-f)),
        "Ordinal": np.digitize(rng.logistic(2 * f), [-1, 0.5, 1.5, 3]),
    }[name]

    def ordered(f, p):
        places = pt.cumsum([0, p["gap_1"], p["gap_2"], p["gap_3"]])
        pm.OrderedLogistic("y", f, places - places.mean(), observed=y, compute_p=False)

    twins = {
        "Gamma": lambda f, p: pm.Gamma("y", p["shape"], p["shape"] * np.exp(-f), observed=y),
        "Beta": lambda f, p: pm.Beta("y", mu=pt.sigmoid(f), nu=p["precision"], observed=y),
        "Ordinal": ordered,
    }
    return Case(bg.GP(X, y, likelihood=getattr(bg, name)()), X, pm.gp.cov.Matern52, twins.get(name))


def against_latent():
    for name in ("Gamma", "Beta", "Ordinal"):
        yield name
        yield from race(simulated(name), 200, 200)


def tweedie_against_gamma():
    """As for PyMC, compiling is left out: the first fit of each does not count."""
    rates = {}
    for name in ("Gamma", "Tweedie"):
        case = simulated(name)
        runs = [timed(fit, case.model, predictive=False, random_seed=seed) for seed in range(4)]
        rates[name] = np.median([least_ess(idata, case.names)[0] / s for s, idata in runs[1:]])
        yield f"{name}: {rates[name]:.0f} effective draws a second"
    yield verdict(rates["Tweedie"] / rates["Gamma"], least=0.5)


def floored_sites():
    """Beta is not log-concave at shares that lie far from their mean. Here 0, 2 or 10% do."""
    for strays in (0, 4, 20):
        rng = np.random.default_rng(0)
        mean = special.expit(3 * np.sin(x := rng.uniform(0, 10, 200)))
        mean[:strays] = 1 - mean[:strays]
        y = rng.beta(100 * mean, 100 * (1 - mean))
        idata = fit(bg.GP(x, y, likelihood=bg.Beta()))
        yield f"{strays} strays: {ep_error(idata)}"
