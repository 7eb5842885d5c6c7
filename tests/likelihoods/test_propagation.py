"""The EP loop: against the textbook's, on every solver, on hard data, and where it must refuse."""

import json
import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp.likelihoods.ep import loop
from bayesgp.planning.ep_error import measure_ep
from bayesgp.runtime.workers import Workers
from models.survival import LogLogistic
from tests import reference
from tests.helpers import fit, planned, problem, sized, uncorrected, value_and_gradient
from tests.likelihoods.common import KINDS, TextbookEP, on_grid, simulated

KERNEL, NEW = bg.Matern52(amplitude=1.3, lengthscale=2), np.array([1.0, 4.2, 12.0])
#: The sweeps stop within 0.01 sd and then take one more step. The evidence's error is the square.
SDS, NATS = 5e-3, 5e-4


def covariance(x):
    return reference.matern52(x, x, 1.3, 2)


@pytest.mark.parametrize("name", KINDS)
def test_evidence_scores_and_predictions_are_those_of_the_textbook(name):
    kind = KINDS[name]
    x, size, y = simulated(kind, 12)
    theirs = TextbookEP(covariance(x), lambda row, f: kind.log_density(y[row], f, size[row]), 6)
    model = bg.GP(x, y, KERNEL, mean=0, likelihood=kind.ours(size))
    assert model.log_marginal_likelihood() == pytest.approx(theirs.log_evidence, abs=NATS)
    idata = fit(model, draws=10)
    np.testing.assert_allclose(bg.loo(idata).elpd_i, theirs.left_out, atol=2 * SDS)

    found = bg.predict(
        uncorrected(idata), NEW, y=y[:3], row_data=kind.row_data(size[:3]), ci_prob=0.9
    )
    mean, joint = reference.conditional(
        covariance(np.append(x, NEW)), theirs.variances, theirs.values
    )
    sd = np.sqrt(np.diag(joint))
    np.testing.assert_allclose([found.f_mean / sd, found.f_sd / sd], [mean / sd, sd / sd], atol=SDS)
    for row in range(3):
        own = found.isel(row=row)
        f, mass = on_grid(own.f_mean.item(), own.f_sd.item() ** 2)
        given_f = kind.scipy(f, size[row])
        assert np.exp(own.log_density) == pytest.approx(
            mass @ np.exp(kind.log_density(y[row], f, size[row]))
        )
        for value, probability in [(own.y_lower, 0.05), (own.y_median, 0.5), (own.y_upper, 0.95)]:
            below, at = (mass @ given_f.cdf(value.item() - step) for step in (name != "own", 0))
            assert below - 1e-5 <= probability <= at + 1e-5
        if name != "own":
            with np.errstate(all="ignore"):  # SciPy works out the skewness too
                means, variances = given_f.stats()
            assert own.y_mean == pytest.approx(mass @ means)
            assert own.y_sd**2 == pytest.approx(mass @ (variances + means**2) - (mass @ means) ** 2)
            assert own.mu_mean * (size[row] if kind.row_name else 1) == pytest.approx(own.y_mean)


def test_censored_rows_count_by_their_tails_and_have_no_jacobian():
    x, rng = np.linspace(0, 10, 14), np.random.default_rng(0)
    logs = np.sin(x) + rng.normal(0, 0.3, 14)
    is_below, is_above, limited = logs < -0.3, logs > 0.9, np.clip(logs, -0.3, 0.9)

    def log_density(row, f):
        given_f, z = stats.norm(f, 0.3), limited[row]
        if is_below[row] or is_above[row]:
            return given_f.logcdf(z) if is_below[row] else given_f.logsf(z)
        return given_f.logpdf(z) - z

    assert is_below.any() and is_above.any()
    theirs, censored = (
        TextbookEP(covariance(x), log_density),
        bg.Censored(is_below=is_below, is_above=is_above),
    )
    model = bg.GP(
        x, np.exp(limited), KERNEL, mean=0, noise=0.3, transform="log", likelihood=censored
    )
    assert model.log_marginal_likelihood() == pytest.approx(theirs.log_evidence, abs=NATS)
    np.testing.assert_allclose(bg.loo(fit(model, draws=10)).elpd_i, theirs.left_out, atol=2 * SDS)


def test_with_no_censored_row_it_is_the_gaussian_model(base):
    plain, censored = (
        bg.GP(*base, likelihood=each) for each in (None, bg.Censored(is_below=False))
    )
    theta = {"amplitude": 1.1, "lengthscale": 2.0, "noise": 0.2}
    assert censored.log_marginal_likelihood(**theta) == pytest.approx(
        plain.log_marginal_likelihood(**theta)
    )


def gradient_cases():
    x, size, counts = simulated(KINDS["NegativeBinomial"])
    y, event = np.exp(np.sin(x) + np.cos(7 * x) / 3), np.arange(20) % 4 > 0
    own = LogLogistic(shape=pm.LogNormal.dist(1, 0.5), event=event)
    return {
        "dispersion": lambda: bg.GP(x, counts, likelihood=bg.NegativeBinomial(size)),
        "a linear model": lambda: bg.LinearModel(
            x, counts > 2, bg.Polynomial(3), likelihood=bg.Bernoulli()
        ),
        "censoring": lambda: bg.GP(x, y, likelihood=bg.Censored(is_above=~event)),
        "error bars": lambda: bg.GP(
            x,
            y,
            noise=bg.KnownNoise(size / 20, extra=None),
            likelihood=bg.Censored(is_below=~event),
        ),
        "your own": lambda: bg.GP(x, y, likelihood=own),
    }


@pytest.mark.parametrize("name", gradient_cases())
def test_the_gradient_is_that_of_the_value(name):
    model = gradient_cases()[name]()
    marginal, theta = (
        planned(model),
        np.array([1.2, 1.7, 0.6])[: problem(model).declarations.vector.size],
    )
    steps = 1e-2 * np.diag(theta)
    values = [
        [value_and_gradient(marginal, theta + s * step)[0] for step in steps] for s in (1, -1)
    ]
    # In the logs of θ. The sites' tolerance, and the differences' own error, are each about 10⁻⁴.
    expected = np.subtract(*values) / 2e-2
    np.testing.assert_allclose(value_and_gradient(marginal, theta)[1] * theta, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("solver", "kernel", "settings"),
    [
        ("state_space", bg.Matern32(), {}),
        ("weight_space", bg.SE(), {"fineness": 2.0}),
        ("vecchia", bg.Matern32(), {"neighbours": 40, "predictors": 40}),
        ("inducing", bg.Matern32(), {}),
    ],
)
def test_every_solver_gives_the_dense_answer_in_its_limit(solver, kernel, settings):
    (x, size, y), thetas = simulated(KINDS["Poisson"], 40), np.array([[1.2, 1.7], [0.7, 2.5]])
    ours, dense = (
        sized(bg.GP(x, y, kernel, likelihood=bg.Poisson(size), solver=name), thetas, **own)
        for name, own in [(solver, settings), ("dense", {})]
    )
    np.testing.assert_allclose(ours.log_density(thetas), dense.log_density(thetas), atol=1e-4)
    for ask in (
        lambda m: value_and_gradient(m, thetas[0])[1],
        lambda m: m.condition(thetas).moments(NEW[:2, None]),
    ):
        np.testing.assert_allclose(ask(ours), ask(dense), atol=1e-4)


def test_a_value_depends_on_neither_its_batch_nor_the_past_nor_the_cores():
    x, size, y = simulated(KINDS["Binomial"])
    model, thetas = (
        bg.GP(x, y, likelihood=bg.Binomial(size)),
        np.array([[1, 2.0], [30, 0.1], [0.1, 9]]),
    )
    marginal = planned(model)
    first = marginal.log_density(thetas[:1])
    np.testing.assert_allclose(marginal.log_density(thetas[::-1])[-1], first, rtol=1e-13)
    assert marginal.log_density(thetas[:1]) == first
    assert pickle.loads(pickle.dumps(marginal)).log_density(thetas[:1]) == first
    assert marginal.near(thetas[1]).log_density(thetas[:1]) == pytest.approx(first, abs=NATS)
    one, two = (fit(model, "laplace", draws=30, cores=cores) for cores in (1, 2))
    assert one.equals(two) and one.attrs == two.attrs


X = np.linspace(0, 10, 30)


@pytest.mark.parametrize(
    ("y", "likelihood", "is_right"),
    [
        (0 * X, bg.Poisson(), lambda p: p.mu_upper < 0.3),
        (
            np.round(1e6 * np.exp(np.sin(X))),
            bg.Poisson(),
            lambda p: abs(p.f_mean - np.log(1e6) - np.sin(X)) < 5e-3,
        ),
        (np.where(X > 5, 10**6, 0), bg.Poisson(), lambda p: (p.mu_median > 9e5) == (X > 5)),
        (X > 5, bg.Bernoulli(), lambda p: (p.mu_mean > 0.5) == (X > 5)),
        (X > 5, bg.Bernoulli("probit"), lambda p: (p.mu_mean > 0.5) == (X > 5)),
        (X > 99, bg.Bernoulli(), lambda p: p.mu_mean < 0.1),
        (np.where(X < 10, 1, 2.0), bg.Censored(is_below=X < 10), lambda p: p.y_median[:25] < 1),
    ],
    ids=[
        "all zero",
        "millions",
        "zeros and millions",
        "separated",
        "separated, probit",
        "one class",
        "censored",
    ],
)
@pytest.mark.filterwarnings("ignore:Expectation propagation stands in")  # as it rightly may
def test_it_survives(y, likelihood, is_right):
    idata = fit(bg.GP(X, y, likelihood=likelihood), "map", draws=10)
    assert is_right(bg.predict(idata)).all()
    assert np.isfinite(idata.log_likelihood.y).all()


class Cauchy(bg.Likelihood):
    discrete = False

    def log_density(self, y, f):
        return -pt.log1p(((y - f) / 0.1) ** 2) - np.log(0.1 * np.pi)


def test_a_likelihood_that_needs_negative_precisions_is_named(base):
    y = base[1] + 1.5 * (np.arange(20) == 7)
    with pytest.raises(ValueError, match=r"Cauchy is not log-concave in f at rows .*7"):
        bg.GP(base[0], y, KERNEL, likelihood=Cauchy()).log_marginal_likelihood()


def test_sweeps_that_do_not_converge_are_never_quiet(monkeypatch):
    model = bg.GP(X, X > 5, bg.SE(amplitude=20, lengthscale=3), likelihood=bg.Bernoulli())
    monkeypatch.setattr(loop, "_MOST_SWEEPS", 2)
    words = "did not converge for the likelihood Bernoulli"
    with pytest.warns(bg.FitWarning, match=words):
        model.log_marginal_likelihood()
    with pytest.warns(bg.FitWarning, match=words):
        model.pymc_model.compile_logp(mode="FAST_COMPILE")({})
    with pytest.warns(bg.FitWarning, match=words):
        idata = fit(model, draws=10)
    assert not bg.check(idata).findings["approximation"].ok


def measured(idata):
    return json.loads(idata.attrs["approximation"])["expectation_propagation"]


@pytest.mark.parametrize(("rows", "method"), [(3, "importance sampling"), (30, "Markov chains")])
def test_the_measured_error_is_the_true_one(rows, method):
    """With one shared f, its exact posterior is a 1-D integral. Many zeros make that lopsided."""
    model = bg.GP(
        X[:rows],
        np.zeros(rows),
        bg.Constant(amplitude=pm.LogNormal.dist()),
        mean=0,
        likelihood=bg.Poisson(),
    )
    marginal, thetas = planned(model), np.array([[3.0], [4.0], [3.5]]) / (3.5 if rows < 10 else 1)
    of_f, of_evidence = [], []
    for theta in thetas:
        f, mass = on_grid(0, theta[0] ** 2)
        mass = mass * np.exp(-rows * np.exp(f))
        mean = np.average(f, weights=mass)
        variance = np.average((f - mean) ** 2, weights=mass)
        [[ours]], [[spread]] = marginal.condition(theta[None]).moments(X[:1, None])
        of_f.append((ours - mean) ** 2 / spread + np.log(variance / spread) ** 2 / 2)
        of_evidence.append(np.log(mass.sum()) - value_and_gradient(marginal, theta)[0])
    found = measure_ep(marginal, thetas, lambda size: Workers())
    assert found.method == method
    # Three runs of 8,000 draws. Weights add noise only as far as they are uneven, by about 0.3;
    # a chain's draws are worth about 1,000 each, of a variable whose kurtosis is about 5.
    error = 0.3 / np.sqrt(24_000) if rows < 10 else np.sqrt(2 / 3_000)
    assert found.predictions == pytest.approx(np.sqrt(np.mean(of_f)), abs=4 * error)
    assert found.hyperparameters == pytest.approx(np.std(of_evidence, ddof=1), rel=0.4)  # of 3


def test_with_many_rows_a_part_is_measured_and_the_finding_says_so():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 1_200)
    y = rng.random(1_200) < special.expit(2 * np.sin(x))
    idata = fit(bg.GP(x, y, KERNEL, likelihood=bg.Bernoulli()), draws=10)
    assert (measured(idata)["rows"], measured(idata)["out_of"]) == (1_000, 1_200)
    finding = bg.check(idata).findings["approximation"]
    assert finding.verdict == "ok" and "at 1,000 of the rows" in finding.evidence


def test_posteriordb_poisson_regression(public_data):
    stored = json.loads((public_data / "posteriordb_gp_pois_regr-gp_pois_regr.json").read_text())
    x, summary = np.array(stored["data"]["x"], float), stored["summary"]
    kernel = bg.SE(amplitude=pm.HalfNormal.dist(2), lengthscale=pm.Gamma.dist(25, 4))
    idata = fit(bg.GP(x, stored["data"]["k"], kernel, mean=0, likelihood=bg.Poisson()))
    reference.assert_matches_posteriordb(idata.posterior.amplitude.values, summary["alpha"])
    reference.assert_matches_posteriordb(idata.posterior.lengthscale.values, summary["rho"])
    f = bg.sample_functions(idata, x, draws=1_000, random_seed=1).predictions.f.values
    for row in range(len(x)):
        reference.assert_matches_posteriordb(f[..., row], summary[f"f[{row + 1}]"])
