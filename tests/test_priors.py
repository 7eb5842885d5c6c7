"""Users' priors of every shape: cut off at 0, printed, stored, and the same inside PyMC."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesgp as bg
from tests import own
from tests.helpers import fit

rng = np.random.default_rng(0)
X = rng.uniform(0, 3, (14, 2))
Y = np.sin(X).sum(axis=1) + rng.normal(0, 0.2, 14)


class Cut:
    """A SciPy distribution, given that its value is above 0 and below `upper`."""

    def __init__(self, whole, upper=np.inf):
        self.whole, self.mass = whole, whole.cdf(upper) - whole.cdf(0)

    def logpdf(self, x):
        return self.whole.logpdf(x) - np.log(self.mass)

    def cdf(self, x):
        return (self.whole.cdf(x) - self.whole.cdf(0)) / self.mass


class LogitNormal:
    def logpdf(self, x):
        return stats.norm.logpdf(special.logit(x)) - np.log(x * (1 - x))

    def cdf(self, x):
        return special.ndtr(special.logit(x))


MIXED = stats.Mixture([stats.Normal(mu=0.5), stats.Normal(mu=3)], weights=[0.25, 0.75])
#: By how each is printed: the prior, and SciPy's once it is cut off.
PRIORS = {
    "TruncatedNormal(1, 2, 0, inf)": (pm.Normal.dist(1, 2), Cut(stats.norm(1, 2))),
    "TruncatedNormal(1, 2, 0, 5)": (
        pm.TruncatedNormal.dist(1, 2, upper=5),
        Cut(stats.norm(1, 2), 5),
    ),
    "Uniform(0, 4)": (pm.Uniform.dist(-1, 4), stats.uniform(0, 4)),
    "TruncatedCauchy(0, 2, 0, inf)": (pm.Cauchy.dist(0, 2), stats.halfcauchy(0, 2)),
    "TruncatedStudentT(4, 1, 2, 0, inf)": (
        pm.StudentT.dist(4, mu=1, sigma=2),
        Cut(stats.t(4, 1, 2)),
    ),
    "TruncatedLaplace(1, 2, 0, inf)": (pm.Laplace.dist(1, 2), Cut(stats.laplace(1, 2))),
    "TruncatedGumbel(1, 2, 0, inf)": (pm.Gumbel.dist(1, 2), Cut(stats.gumbel_r(1, 2))),
    "TruncatedLogistic(1, 2, 0, inf)": (pm.Logistic.dist(1, 2), Cut(stats.logistic(1, 2))),
    "TruncatedSkewNormal(0.5, 2, 1, 0, inf)": (
        pm.SkewNormal.dist(mu=0.5, sigma=2, alpha=1),
        Cut(stats.skewnorm(1, 0.5, 2)),
    ),
    "TruncatedLogNormal(0, 1, 0, 4)": (
        pm.Truncated.dist(pm.LogNormal.dist(0, 1), upper=4),
        Cut(stats.lognorm(1), 4),
    ),
    "TruncatedGamma(2, 1, 0, 0.5)": (
        pm.Truncated.dist(pm.Gamma.dist(2, 1), upper=0.5),
        Cut(stats.gamma(2), 0.5),
    ),
    "TruncatedLogitNormal(0, 1, 0, 1)": (pm.LogitNormal.dist(0, 1), LogitNormal()),
    "HalfStudentT(3, 2)": (pm.HalfStudentT.dist(3, 2), Cut(stats.t(3, 0, 2))),
}
#: No trace can store these.
RARE = {
    "TruncatedTriangular(-1, 1, 3, 0, 3)": (
        pm.Triangular.dist(lower=-1, c=1, upper=3),
        Cut(stats.triang(0.5, -1, 4)),
    ),
    "TruncatedAsymmetricLaplace(2, 0.5, 0.25, 0, inf)": (
        pm.AsymmetricLaplace.dist(b=2, kappa=0.5, mu=0.25),
        Cut(stats.laplace_asymmetric(0.5, 0.25, 0.5)),
    ),
    "TruncatedMixture([0.25 0.75], Normal([0.5 3], 1), 0, inf)": (
        pm.NormalMixture.dist([0.25, 0.75], [0.5, 3], 1),
        Cut(MIXED),
    ),
}


def assert_follows(idata, name, cuts):
    """The trace's log prior and prior draws of each entry are those of its SciPy distribution."""
    for k, cut in enumerate(cuts):
        at, log_prior, draws = (
            idata[group][name].values[0].reshape(-1, len(cuts))[:, k]
            for group in ("posterior", "log_prior", "prior")
        )
        np.testing.assert_allclose(log_prior, cut.logpdf(at), rtol=1e-5, atol=1e-6)
        assert stats.kstest(draws, cut.cdf).pvalue > 1e-4


@pytest.mark.parametrize("printed", PRIORS | RARE)
@pytest.mark.filterwarnings("ignore:the optimiser found no peak")
def test_a_prior_of_a_positive_value_is_cut_off_printed_and_stored(printed):
    given, cut = (PRIORS | RARE)[printed]
    model = bg.GP(X[:12], Y[:12], bg.SE(amplitude=1, lengthscale=given), noise=0.2)
    assert str(model).count(f"]  {printed}\n") == 2
    assert_follows(idata := fit(model, "map"), "lengthscale", [cut, cut])
    start = model.pymc_model.initial_point()
    assert np.isfinite(model.pymc_model.compile_logp(mode="FAST_COMPILE")(start))
    if printed in RARE:
        with pytest.raises(ValueError, match="lacks its priors"):
            bg.update(idata, X[12:], Y[12:])
    else:
        later = bg.update(idata, X[12:], Y[12:], random_seed=1, progressbar=False)
        assert_follows(later, "lengthscale", [cut, cut])


@pytest.mark.parametrize(
    ("given", "cuts"),
    [
        (pm.Normal.dist([1, 5], [2, 1]), [Cut(stats.norm(1, 2)), Cut(stats.norm(5))]),
        (pm.Uniform.dist([1, -1], [3, 4]), [stats.uniform(1, 2), stats.uniform(0, 4)]),
        (pm.Cauchy.dist([1, 2], 1), [Cut(stats.cauchy(1)), Cut(stats.cauchy(2))]),
        (
            pm.SkewNormal.dist(mu=[0, 2], sigma=1, alpha=[2, -1]),
            [Cut(stats.skewnorm(2)), Cut(stats.skewnorm(-1, 2))],
        ),
    ],
    ids=["Normal", "Uniform", "Cauchy", "SkewNormal"],
)
def test_a_vector_prior_is_cut_off_entry_by_entry(given, cuts):
    model = bg.GP(X, Y, bg.SE(amplitude=1, lengthscale=given), noise=bg.VaryingNoise(on=0))
    assert_follows(idata := fit(model, "map"), "lengthscale", cuts)
    assert model.pymc_model.free_RVs[0].name == "lengthscale"
    assert "recipe" in idata.attrs


@pytest.mark.filterwarnings("ignore:the optimiser found no peak")
def test_a_likelihoods_and_a_periods_priors_are_cut_off_too():
    kernel = bg.Periodic(period=pm.Logistic.dist(2, 0.1), amplitude=1, lengthscale=1, on=0)
    likelihood = bg.NegativeBinomial(dispersion=pm.Normal.dist(0, 1))
    idata = fit(bg.GP(X, np.round(np.exp(Y)), kernel, likelihood=likelihood), "map")
    assert_follows(idata, "period", [Cut(stats.logistic(2, 0.1))])
    assert_follows(idata, "dispersion", [stats.halfnorm()])


def test_your_own_hyperparameter_keeps_to_the_true_bounds_of_its_prior():
    height = pm.Truncated.dist(pm.LogNormal.dist(0, 1), upper=4)
    mean = own.Wave(height=height, rate=pm.LogitNormal.dist(0, 1))
    model = bg.GP(X, Y, bg.SE(amplitude=1, lengthscale=1), mean=mean, noise=0.2)
    with pytest.raises(ValueError, match="mean_height must be between 0 and 4"):
        model.log_marginal_likelihood(mean_height=-1, mean_rate=0.5)
    with pytest.raises(ValueError, match="mean_rate must be between 0 and 1"):
        model.log_marginal_likelihood(mean_height=1, mean_rate=2)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (pm.Normal.dist(-2, 1), r"most of its prior, Normal.*use pm.LogNormal"),
        (pm.Normal.dist([1, -2], 1), "most of its prior"),
        (pm.SkewNormal.dist(mu=-1e-5, sigma=1e-8, alpha=1), "most of its prior"),
        (pm.Dirichlet.dist([1, 2]), "for each value by itself, not Dirichlet"),
        (pm.Censored.dist(pm.Normal.dist(), 0, None), "continuous prior"),
        (pm.Truncated.dist(pm.SkewNormal.dist(), lower=1), "whose density PyMC knows"),
    ],
    ids=["negative", "one negative", "tiny", "joint", "censored", "no density"],
)
def test_what_cannot_be_a_prior_is_named(given, words):
    with pytest.raises(ValueError, match=words):
        bg.GP(X, Y, bg.SE(lengthscale=given))
