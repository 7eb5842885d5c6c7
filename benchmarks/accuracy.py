"""Held-out error, density and coverage, and what the noise models gain, with default priors."""

import numpy as np
import pandas as pd
from scipy import stats

import bayesgp as bg
from bayesgp.trace.convergence import mixing_of
from bayesgp.trace.posterior import Posterior
from benchmarks import common
from models import mauna_loa


def scores(name, y, mean, log_density, lower, upper):
    rmse, covered = np.sqrt(np.mean((y - mean) ** 2)), np.mean((lower <= y) & (y <= upper))
    return f"{name:<28} RMSE {rmse:.2f}  NLPD {-np.mean(log_density):.3f}  95% covers {covered:.1%}"


def contest(title, training, test, kernel, peer):
    X, y = test[0], test[1].to_numpy()
    for method in ("mcmc", "map"):
        model = bg.GP(*training, kernel)
        idata = bg.fit(model, method, random_seed=1, progressbar=False, predictive=False)
        found = bg.predict(idata, X, y=y, ci_prob=0.95)
        columns = (found[name].values for name in ("y_mean", "log_density", "y_lower", "y_upper"))
        yield scores(f"{title}, {method}", y, *columns)
        if method == "mcmc":
            mixing = mixing_of(Posterior.of(idata))
            yield f"{'':<28} least ESS {mixing.ess.min():.0f}, R-hat {mixing.rhat.max():.3f}"
    normal = stats.norm(*peer.fit(*training).predict(X, return_std=True))
    yield scores(
        f"{title}, scikit-learn", y, normal.mean(), normal.logpdf(y), *normal.interval(0.95)
    )


def held_out():
    yield from contest("concrete", *common.concrete_halves(), None, common.sklearn_matern(8))
    table = pd.read_csv(common.data_file("co2_monthly_noaa.csv"))
    training, test = ((part[["t"]], part.co2) for part in (table[:545], table[545:732]))
    yield from contest("CO2", training, test, common.co2_kernel(), common.sklearn_co2_defaults())
    guided = mauna_loa.kernel(year=1), common.sklearn_co2(training[1])
    yield from contest("CO2, guided", training, test, *guided)


def with_and_without(x, y, noise):
    """Default fits under Gaussian noise and under this one, and a line about the second."""
    plain = bg.fit(bg.GP(x, y), random_seed=1, progressbar=False)
    seconds, idata = common.timed(
        bg.fit, bg.GP(x, y, noise=noise), random_seed=1, progressbar=False
    )
    finding = bg.check(idata).findings["convergence"]
    line = f"{noise}: {seconds:.0f} s, {idata.attrs['sampler']}. {finding.evidence}"
    return plain, idata, line + ("" if finding.ok else " (convergence: MISSED)")


def noise_models():
    table = pd.read_csv(common.data_file("neal_outliers.csv"))
    training, x = table.query("split == 'train'"), table.query("split == 'test'").x.to_numpy()
    truth = 0.3 + 0.4 * x + 0.5 * np.sin(2.7 * x) + 1.1 / (1 + x**2)
    *fits, line = with_and_without(training.x, training.y, bg.StudentTNoise())
    gaussian, robust = (
        np.sqrt(np.mean((bg.predict(f, x).f_mean.values - truth) ** 2)) for f in fits
    )
    yield f"Neal, {line}"
    yield f"RMSE {robust:.3f} against {gaussian:.3f}, " + common.verdict(
        robust / gaussian, most=0.5
    )

    table = pd.read_csv(common.data_file("mcycle.csv"))
    plain, varying, line = with_and_without(table.times, table.accel, bg.VaryingNoise())
    behind = bg.compare({"constant": plain, "varying": varying}).loc["constant"]
    yield f"motorcycle, {line}"
    yield f"elpd_loo differs by {abs(behind.elpd_diff):.1f} (se {behind.dse:.1f})"
    yield bg.check(varying).headline
