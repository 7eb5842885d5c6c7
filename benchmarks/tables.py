"""Ordinary tables, against the point estimates of scikit-learn and GPBoost."""

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.datasets import load_diabetes

import bayesgp as bg
from bayesgp.trace.convergence import mixing_of
from bayesgp.trace.posterior import Posterior
from benchmarks.common import (
    concrete_halves,
    data_file,
    in_new_process,
    sklearn_matern,
    timed,
    verdict,
)
from benchmarks.cost import PEAK
from benchmarks.scale import summary


def few_matter(rows, columns=6, seed=0):
    """Four inputs matter, and the rest do not."""
    rng = np.random.default_rng(seed)
    x = (X := rng.uniform(size=(rows, columns))).T
    f = x[1] * np.sin(6 * x[0]) + 2 * (x[2] - 0.5) ** 2 + 0.3 * x[3]
    return X, f + 0.1 * rng.normal(size=rows)


def all_matter(rows, seed=0):
    """A smooth function of all eight inputs."""
    rng = np.random.default_rng(seed)
    x = (X := rng.uniform(size=(rows, 8))).T
    f = np.sin(np.pi * x[0] * x[1]) + 2 * (x[2] - 0.5) ** 2 + x[3] * x[4] + np.cos(2 * x[5] + x[6])
    return X, f + 0.5 * x[7] + 0.2 * rng.normal(size=rows)


def power_plant_halves():
    table = pd.read_csv(data_file("uci_power_plant.csv"))
    training = np.random.default_rng(0).permutation(9568) < 4784
    return [(half.iloc[:, :-1], half.iloc[:, -1]) for half in (table[training], table[~training])]


def borehole(rows, seed=0):
    """The flow through a borehole (Morris, Mitchell and Ylvisaker 1993), without noise."""
    lowest = [0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855]
    highest = [0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045]
    X = np.random.default_rng(seed).uniform(lowest, highest, (rows, 8))
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    logs = np.log(reach / radius)
    resistance = logs * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    return X, 2 * np.pi * upper * (upper_head - lower_head) / resistance


def two_matter(rows, columns=50, seed=0):
    """Only the first two inputs matter."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, columns))
    return X, np.sin(6 * X[:, 0]) + 2 * X[:, 1] ** 2 + 0.1 * rng.normal(size=rows)


def scores(mean, sd, y):
    """The RMSE, and the NLPD of a normal distribution."""
    return np.sqrt(np.mean((mean - y) ** 2)), -np.mean(norm.logpdf(y, mean, sd))


def our_scores(idata, X, y, **options):
    found = bg.predict(idata, X, y=y, **options)
    return np.sqrt(np.mean((found.f_mean.values - y) ** 2)), -found.log_density.values.mean()


def default_fit(X, y):
    seconds, idata = timed(bg.fit, bg.GP(X, y), random_seed=1, progressbar=False)
    mixing = mixing_of(Posterior.of(idata))
    has_mixed = mixing.ess.min() >= 400 and mixing.rhat.max() <= 1.01
    text = (
        f"{seconds:.1f} s, {summary(idata)} surrogate's error {idata.attrs.get('surrogate_error')}"
    )
    return seconds, idata, text + " (MISSED)" * (not has_mixed)


def warm_up():
    """What a process does only once is timed apart, by `cold-start`."""
    for rows in 30, 650:
        bg.fit(bg.GP(*few_matter(rows)), random_seed=1, progressbar=False)


def against_sklearn(X, y, held_out, target, most_nlpd=None):
    warm_up()
    seconds, idata, text = default_fit(X, y)
    yield f"{len(y):,} rows: {text}"
    theirs, peer = timed(sklearn_matern(X.shape[1]).fit, X, y)
    yield f"scikit-learn: {theirs:.2f} s, " + verdict(seconds / theirs, most=target)
    new, truth = held_out
    rmse, nlpd = our_scores(idata, new, truth, draws=20)
    missed = " (MISSED)" * bool(most_nlpd and nlpd > most_nlpd)
    theirs = "{:.4f} and {:.4f}".format(*scores(*peer.predict(new, return_std=True), truth))
    yield f"RMSE {rmse:.4f} and NLPD {nlpd:.4f}{missed}, against {theirs}"


def ordinary():
    for rows, target in [(100, 5), (300, 3), (500, 2), (1_000, 0.75)]:
        yield from against_sklearn(*few_matter(rows), few_matter(2_000, seed=1), target)


def large():
    for rows in 2_000, 3_000:
        yield from against_sklearn(*few_matter(rows), few_matter(2_000, seed=1), 0.4)


def point_estimate():
    X, y = few_matter(1_000)
    warm_up()
    ours, _ = timed(bg.fit, bg.GP(X, y), "map", random_seed=1, progressbar=False)
    theirs, _ = timed(sklearn_matern(6).fit, X, y)
    yield f"{ours:.1f} s against scikit-learn's {theirs:.1f} s, " + verdict(ours / theirs, most=0.3)


def concrete():
    training, held_out = concrete_halves()
    return against_sklearn(*training, held_out, 6)


def power_plant():
    training, held_out = power_plant_halves()
    return against_sklearn(*training, held_out, 0.6, 2.57)


def many_inputs():
    table, seconds = pd.read_csv(data_file("uci_pumadyn32nm.csv.gz"))[:3_000], []
    for columns in 23, 32:
        taken, _, text = default_fit(table.iloc[:, :columns], table.y)
        seconds.append(taken)
        yield f"{columns} inputs: {text}"
    yield verdict(seconds[1] / seconds[0], most=3)


def surrogate():
    """Default fits against exact runs that are four times as long."""
    from models.mauna_loa import kernel

    co2 = pd.read_csv(data_file("co2_monthly_1958_2003.csv"))
    models = {
        "simulated": bg.GP(*few_matter(500)),
        "concrete": bg.GP(*concrete_halves()[0]),
        "Mauna Loa": bg.GP(co2[["t"]], co2.co2, kernel(year=1)),
    }

    def moments(model, method, draws):
        options = {"random_seed": 1, "progressbar": False, "predictive": False}
        idata = bg.fit(model, method, draws=draws, **options)
        weights = idata.posterior.mean_weights.values.reshape(-1, 1)
        logs = np.hstack([np.log(Posterior.of(idata).thetas), weights])
        return logs.mean(axis=0), logs.std(axis=0)

    for name, model in models.items():
        (mean, sd), (exact_mean, exact_sd) = (
            moments(model, "mcmc", 1_000),
            moments(model, "metropolis", 4_000),
        )
        yield f"{name}, means in sds: " + verdict(
            np.abs((mean - exact_mean) / exact_sd).max(), most=0.1
        )
        yield f"{name}, sds as a share: " + verdict(np.abs(sd / exact_sd - 1).max(), most=0.1)


MANY_ROWS = """
import bayesgp as bg
from benchmarks import tables
seconds, idata, text = tables.default_fit(*tables.all_matter(50_000))
used, nlpd = peak(), tables.our_scores(idata, *tables.all_matter(5_000, seed=1), draws=10)[1]
passes = not tables.Posterior.of(idata).run.error.misleads
print(seconds, used, nlpd, text, idata.attrs["solver_settings"][:15], "(MISSED)" * (not passes))
"""


def many_rows():
    import gpboost

    *figures, text = in_new_process(PEAK + MANY_ROWS)[1].strip().split(" ", 3)
    seconds, used, nlpd = map(float, figures)
    yield f"{text}; {used / 1e9:.1f} GB, {verdict(used / 4e9, most=1)} of 4 GB"
    (X, y), (new, truth) = all_matter(50_000), all_matter(5_000, seed=1)
    options = {"cov_fct_shape": 2.5, "gp_approx": "vecchia", "num_neighbors": 20}
    peer = gpboost.GPModel(gp_coords=X, cov_function="matern_ard", **options)
    theirs, _ = timed(peer.fit, y=y, X=np.ones((len(y), 1)))
    yield f"GPBoost: {theirs:.0f} s, " + verdict(seconds / theirs, most=2)
    found = peer.predict(gp_coords_pred=new, X_pred=np.ones((len(new), 1)), predict_var=True)
    _, to_beat = scores(found["mu"], np.sqrt(found["var"]), truth)
    yield f"NLPD {nlpd:.4f} against {to_beat:.4f}" + " (MISSED)" * bool(nlpd > to_beat)


def wide():
    seconds, idata, text = default_fit(*two_matter(100))
    yield f"{text}; {verdict(seconds / 60, most=1)} of 60 s"
    rmse, _ = our_scores(idata, *two_matter(1_000, seed=1))
    yield f"RMSE {rmse:.3f}, {verdict(rmse / 0.2, most=1)} of 0.2"
    first = bg.relevance(idata).head(3)
    missed = " (MISSED)" * (set(first.index[:2]) != {"x0", "x1"})
    yield f"relevance: {first.relevance.round(2).to_dict()}{missed}"


def few_rows():
    """Held-out scores, averaged over eight training sets."""

    def diabetes(seed):
        X, y = load_diabetes(return_X_y=True)
        is_used = np.random.default_rng(seed).permutation(len(y)) < 80
        return (X[is_used], y[is_used]), (X[~is_used], y[~is_used])

    splits = {
        "diabetes, 80 rows": diabetes,
        "borehole, 40 runs": lambda seed: (borehole(40, seed), borehole(500, 99)),
    }
    for name, split in splits.items():
        found = []
        for (X, y), (new, truth) in map(split, range(8)):
            idata = bg.fit(bg.GP(X, y), random_seed=1, progressbar=False, predictive=False)
            theirs = sklearn_matern(X.shape[1]).fit(X, y).predict(new, return_std=True)
            found.append([*our_scores(idata, new, truth, draws=200), *scores(*theirs, truth)])
        layout = "{}: RMSE {:.2f} and NLPD {:.2f}, against scikit-learn's {:.2f} and {:.2f}"
        yield layout.format(name, *np.mean(found, axis=0))
