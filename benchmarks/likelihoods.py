"""Counts, classes, limits and outliers: against NUTS, published scores and GPBoost."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import bayesgp as bg
from bayesgp.runtime.machine import available_cores
from benchmarks import latent_cases, poisson_quadrature
from benchmarks.common import data_file, in_new_process, timed, verdict
from benchmarks.cost import PEAK
from benchmarks.sampling import LEAST_PEER_ESS, least_ess
from models.survival import LogLogistic

#: How many draws each of the two chains of a long run keeps.
LONG_RUNS = {"ripley": 10_000, "gambia": 10_000, "tce": 5_000}
COVARIATES = ["MIN", "MAX", "SUP", "WIP", "AET", "DEF"]


def fit(model, **options):
    return bg.fit(model, **({"random_seed": 1, "progressbar": False} | options))


def ep_error(idata):
    found = json.loads(idata.attrs["approximation"])["expectation_propagation"]
    return f"EP's own errors {found['hyperparameters']:.2f} and {found['predictions']:.2f}"


def gaps(title, ours, theirs):
    """Each side is a pair of vectors: the means and the sds."""
    shift, ratio = (
        np.abs((ours[0] - theirs[0]) / theirs[1]).max(),
        np.abs(ours[1] / theirs[1] - 1).max(),
    )
    missed = " (MISSED)" * bool(shift > 0.1 or ratio > 0.1)
    return f"{title}: means within {shift:.3f} sd, sds within {ratio:.1%}{missed}"


def moments_of_logs(draws, names):
    count = draws.sizes["chain"] * draws.sizes["draw"]
    logs = np.log(np.hstack([draws[name].values.reshape(count, -1) for name in names]))
    return logs.mean(axis=0), logs.std(axis=0)


def moments_of_f(idata):
    found = bg.predict(idata, draws=1_000)
    return found.f_mean.values, found.f_sd.values


def agreement():
    stored = json.loads(data_file("posteriordb_gp_pois_regr-gp_pois_regr.json").read_text())
    kernel = bg.SE(amplitude=pm.HalfNormal.dist(2), lengthscale=pm.Gamma.dist(25, 4))
    idata = fit(
        bg.GP(stored["data"]["x"], stored["data"]["k"], kernel, mean=0, likelihood=bg.Poisson())
    )
    table = pd.DataFrame(stored["summary"]).loc[["mean", "sd"]]
    thetas = idata.posterior.dataset[["amplitude", "lengthscale"]].to_dataframe()
    yield gaps("posteriordb, θ", thetas.agg(["mean", "std"]).values, table[["alpha", "rho"]].values)
    yield gaps("posteriordb, f", moments_of_f(idata), table.filter(like="f[").values)
    for name, draws in LONG_RUNS.items():
        case = getattr(latent_cases, name)()
        ours, theirs = fit(case.model, predictive=False), case.long_run(name, draws)
        ess = {key: float(az.ess(theirs[[key]])[key].min()) for key in theirs}
        yield f"{name}: NUTS has ESS {min(ess.values()):.0f}, {theirs.divergences} divergences"
        yield ep_error(ours)
        pair = (moments_of_logs(each, case.names) for each in (ours.posterior, theirs))
        yield gaps(f"{name}, log θ", *pair)
        f = theirs.f.values.reshape(-1, len(case.X))
        yield gaps(f"{name}, f", moments_of_f(ours), (f.mean(axis=0), f.std(axis=0)))
    yield from agreement_on_coal()


def agreement_on_coal():
    """NUTS diverges on these data, and its chains barely move. So the reference is quadrature."""
    case, counts = latent_cases.coal(), pd.read_csv(data_file("coal_binned.csv"))["count"]
    ours = fit(case.model, predictive=False)
    mean, sd = moments_of_logs(ours.posterior, case.names)
    axes = np.linspace(mean - 6 * sd, mean + 6 * sd, 25).T
    of_logs, of_f = poisson_quadrature.exact_moments(case, counts.to_numpy(), axes)
    yield ep_error(ours)
    yield gaps("coal, log θ", (mean, sd), of_logs)
    yield gaps("coal, f", moments_of_f(ours), of_f)


def published_scores():
    """Vehtari et al. 2016, table 4, whose kernel is constant + linear + SE."""
    ripley = pd.read_csv(data_file("ripley_synth.csv")).query("split == 'train'")
    radar = pd.read_csv(data_file("ionosphere.csv")).drop(columns="V2")
    patients, probit = pd.read_csv(data_file("leukemia.csv")), bg.Bernoulli("probit")
    covariates = patients[["age", "sex", "tpi"]].assign(wbc=np.log10(patients.wbc + 0.3))
    survival = LogLogistic(shape=pm.LogNormal.dist(0, 1), event=patients.event)
    for name, X, y, curve, likelihood, published in [
        ("Ripley", ripley[["xs", "ys"]], ripley.yc, bg.SE(), probit, -70),
        (
            "Ionosphere",
            radar.drop(columns="Class"),
            radar.Class,
            bg.SE(isotropic=True),
            probit,
            -56,
        ),
        ("Leukemia", covariates, patients.time / 134.98, bg.SE(), survival, -1_631),
    ]:
        X = (X - X.mean()) / X.std()
        seconds, idata = timed(fit, bg.GP(X, y, bg.Features() + curve, likelihood=likelihood))
        elpd = bg.loo(idata).elpd
        missed = " (MISSED)" * bool(abs(elpd - published) > 4)
        yield f"{name}: {elpd:.1f} against {published}{missed}, in {seconds:.0f} s"
        yield ep_error(idata)


def our_side(case):
    """Yields a default fit's figures, and returns its ESS per second and its medians."""
    seconds, ours = timed(fit, case.model, predictive=False)
    ess, rhat = least_ess(ours, case.names)
    yield f"ours: {seconds:.1f} s, least ESS {ess:.0f}, R-hat {rhat:.3f}; {ep_error(ours)}"
    start = {key: ours.posterior[key].median(["chain", "draw"]).values for key in case.names}
    yield f"medians: {start}"
    return ess / seconds, start


def race_against_the_clock(name, seconds):
    """Where nutpie would take hours: each step that it makes counts as an independent draw."""
    case = getattr(latent_cases, name)()
    rate, start = yield from our_side(case)
    steps = case.steps_of_twin(start, seconds, chains=2, tune=1_000, cores=available_cores())
    yield f"pm.gp.Latent: {steps} steps in {seconds} s"
    yield "ESS per second, against their steps: " + verdict(rate * seconds / steps, least=30)


def race(case, tune, draws):
    """A default fit against nutpie, which starts from our medians. That favours it."""
    rate, start = yield from our_side(case)
    running, theirs = case.sample_twin(
        start, chains=2, tune=tune, draws=draws, cores=available_cores()
    )
    their_ess, rhat = least_ess(theirs, case.names)
    yield f"pm.gp.Latent: {running:.0f} s, least ESS {their_ess:.0f}, R-hat {rhat:.2f}"
    if their_ess < LEAST_PEER_ESS:
        yield f"that is too few to know, so it is given {LEAST_PEER_ESS}, which favours it"
    ratio = rate * running / max(their_ess, LEAST_PEER_ESS)
    yield "ESS per second, leaving out their compiling: " + verdict(ratio, least=30)


def student():
    table = pd.read_csv(data_file("neal_outliers.csv")).query("split == 'train'")
    model, names = (
        bg.GP(table.x, table.y, noise=bg.StudentTNoise()),
        ["amplitude", "lengthscale", "noise", "noise_df"],
    )
    fit(model, method="map")  # so that none is the first in the process
    rates, summaries = [], []
    for method, seed in [("mcmc", 1), ("mcmc", 2), ("mcmc", 3), ("nuts", 1)]:
        seconds, idata = timed(fit, model, method=method, random_seed=seed, predictive=False)
        ess, _ = least_ess(idata, [*names, "noise_weights"])
        rates.append(ess / seconds)
        summaries.append(az.summary(np.log(idata.posterior.dataset[names]), round_to="none"))
        yield f"{idata.attrs['sampler']}: {seconds:.1f} s, least ESS {ess:.0f}"
    yield "ESS per second: " + verdict(np.median(rates[:-1]) / rates[-1], least=30)
    ours, theirs = summaries[0], summaries[-1]
    for figure in ("mean", "sd"):
        errors = np.hypot(ours[f"mcse_{figure}"], theirs[f"mcse_{figure}"])
        gap = ((ours[figure] - theirs[figure]).abs() / errors).max()
        yield f"the logs' {figure}s differ by at most {gap:.1f} Monte Carlo errors"


def student_against_gaussian():
    table = pd.read_csv(data_file("neal_outliers.csv")).query("split == 'train'")

    def seconds(**noise):
        model = bg.GP(table.x, table.y, **noise)
        return np.median([timed(fit, model, random_seed=seed)[0] for seed in range(3)])

    ours, gaussian = seconds(noise=bg.StudentTNoise()), seconds()
    yield f"{ours:.1f} s against {gaussian:.1f} s, " + verdict(ours / gaussian, most=3)


def student_many_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 20_000)
    model = bg.GP(x, np.sin(x) + 0.2 * rng.standard_t(3, len(x)), noise=bg.StudentTNoise())
    seconds, idata = timed(fit, model)
    ess, rhat = least_ess(idata, ["amplitude", "lengthscale", "noise", "noise_df"])
    yield f"{seconds:.0f} s, least ESS {ess:.0f}, R-hat {rhat:.3f}, {idata.nbytes / 1e6:.0f} MB"
    scale, df = (float(idata.posterior[name].mean()) for name in ("noise", "noise_df"))
    yield f"scale {scale:.3f} and df {df:.2f}, for 0.2 and 3"


def aircraft():
    table = pd.read_csv(data_file("aircraft_accidents_daily.csv"), parse_dates=["date"])
    seconds, idata = timed(fit, bg.GP(table.date, table["count"], likelihood=bg.Poisson()))
    ess, _ = least_ess(idata, ["amplitude", "lengthscale"])
    yield f"{seconds:.0f} s, {verdict(seconds / 180, most=1)} of 3 minutes"
    yield f"least ESS {ess:.0f}, the surrogate's error {idata.attrs['surrogate_error']:.2f}"
    yield ep_error(idata)


def survey_model():
    table = pd.read_csv(data_file("yelloweye.csv"))
    space = bg.Matern32(on=["X", "Y"], isotropic=True)
    kernel = space.named("space") + (bg.Group(on="year") * space).named("year") + bg.SE(on="depth")
    likelihood = bg.NegativeBinomial(exposure="hook_count")
    inputs = table[["X", "Y", "year", "depth", "hook_count"]]
    return table, bg.GP(inputs, table.catch_count, kernel, likelihood=likelihood)


def survey():
    """GPBoost has no sums of kernels, so it gets one Matérn of all four inputs."""
    import gpboost

    table, model = survey_model()
    seconds, idata = timed(fit, model)
    ess, rhat = least_ess(idata, list(idata.posterior))
    yield f"{seconds:.0f} s, {idata.attrs['solver']}, least ESS {ess:.0f}, R-hat {rhat:.3f}"
    inputs = table[["X", "Y", "year", "depth"]]
    peer = gpboost.GPModel(
        gp_coords=((inputs - inputs.mean()) / inputs.std()).to_numpy(),
        cov_function="matern_ard",
        cov_fct_shape=1.5,
        gp_approx="vecchia",
        likelihood="negative_binomial",
    )
    counts, offset = table.catch_count.to_numpy(), np.log(table.hook_count.to_numpy())
    theirs, _ = timed(peer.fit, y=counts, X=np.ones((len(table), 1)), offset=offset)
    yield f"GPBoost: {theirs:.0f} s; of the longer of 3 × that and 3 minutes, " + verdict(
        seconds / max(3 * theirs, 180), most=1
    )


def hemlock_split():
    table = pd.read_csv(data_file("hemlock_michigan.csv"))
    is_training = np.random.default_rng(0).permutation(len(table)) < 16_000
    return table[is_training], table[~is_training]


def fit_hemlock():
    training, test = hemlock_split()
    kernel, mean = bg.Matern12(on=["long", "lat"], isotropic=True), bg.Polynomial(1, on=COVARIATES)
    model = bg.GP(
        training.drop(columns="TSCA"), training.TSCA, kernel, mean=mean, likelihood=bg.Bernoulli()
    )
    seconds, idata = timed(fit, model)
    score = float(bg.predict(idata, test, y=test.TSCA).log_density.mean())
    return (
        seconds,
        score,
        {
            key: idata.attrs.get(key)
            for key in ("solver", "solver_settings", "approximation", "surrogate_error")
        },
    )


def hemlock():
    import gpboost

    script = "from benchmarks.likelihoods import fit_hemlock\n"
    script += "seconds, score, text = fit_hemlock()\nprint(seconds, peak(), score, text)"
    *figures, text = in_new_process(PEAK + script)[1].strip().split(" ", 3)
    seconds, used, score = map(float, figures)
    yield text
    yield f"{seconds:.0f} s, {verdict(seconds / 900, most=1)} of 15 minutes"
    yield f"{used / 1e9:.1f} GB, {verdict(used / 4e9, most=1)} of 4 GB"
    training, test = hemlock_split()
    (places, design), (new_places, new_design) = (
        (part[["long", "lat"]].to_numpy(), part[COVARIATES].assign(one=1.0).to_numpy())
        for part in (training, test)
    )
    options = {
        "cov_function": "exponential",
        "gp_approx": "vecchia",
        "likelihood": "bernoulli_logit",
    }
    peer = gpboost.GPModel(gp_coords=places, **options)
    theirs, _ = timed(peer.fit, y=training.TSCA.to_numpy(), X=design)
    chance = peer.predict(gp_coords_pred=new_places, X_pred=new_design, predict_response=True)["mu"]
    to_beat = np.log(np.where(test.TSCA, chance, 1 - chance)).mean()
    yield (
        f"log score {score:.4f} against GPBoost's {to_beat:.4f}, in {theirs:.0f} s"
        + " (MISSED)" * bool(score < to_beat)
    )
