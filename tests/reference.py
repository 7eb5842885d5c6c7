"""Textbook formulas in plain NumPy. Nothing here comes from the package."""

import itertools

import arviz as az
import numpy as np
from scipy import linalg, special, stats
from scipy.spatial import distance


def se(x, x2, amplitude, lengthscale):
    return amplitude**2 * np.exp(-0.5 * (np.subtract.outer(x, x2) / lengthscale) ** 2)


def matern52(x, x2, amplitude, lengthscale):
    z = np.sqrt(5) * np.abs(np.subtract.outer(x, x2)) / lengthscale
    return amplitude**2 * (1 + z + z**2 / 3) * np.exp(-z)


def oscillator(x, x2, period, quality):
    """What is left after each lag of a displacement of 1, under f'' + ω f'/Q + ω² f = 0."""
    omega, lags = 2 * np.pi / period, np.abs(np.subtract.outer(x, x2))
    drift = np.array([[0, 1], [-(omega**2), -omega / quality]])
    return linalg.expm(lags[..., None, None] * drift)[..., 0, 0]


def log_marginal(covariance, y):
    return stats.multivariate_normal(np.zeros(len(y)), covariance).logpdf(y)


def conditional(joint, noise_variance, y):
    """The mean and covariance of f at the last rows of `joint`, given y at the first."""
    n = len(y)
    gain = np.linalg.solve(joint[:n, :n] + noise_variance * np.eye(n), joint[:n, n:]).T
    return gain @ y, joint[n:, n:] - gain @ joint[:n, n:]


def emulator(idata, count, X, y, new, *, noise=None, mean_scale=None):
    """The mean and sd of f under Matérn 5/2 and a constant mean, over evenly spaced draws."""
    draws = idata.posterior.to_dataset().stack(sample=["chain", "draw"])
    centre, scale = (0, mean_scale) if mean_scale else (y.mean(), 3 * y.std())
    means, variances = np.empty((2, count, len(new)))
    for k in range(count):
        own = draws.isel(sample=k * draws.sizes["sample"] // count)
        amplitude, lengthscales = float(own.amplitude), own.lengthscale.values
        r = distance.cdist(X / lengthscales, np.vstack([X, new]) / lengthscales)
        K, cross = np.hsplit(matern52(r, 0, amplitude, 1) + scale**2, [len(X)])
        gain = np.linalg.solve(K + (noise or float(own.noise)) ** 2 * np.eye(len(X)), cross)
        means[k] = centre + (y - centre) @ gain
        variances[k] = amplitude**2 + scale**2 - (gain * cross).sum(axis=0)
    return np.array([means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0))])


class Grid:
    """The posterior of (amplitude, lengthscale, noise) for a zero-mean GP, by the midpoint rule.

    `priors` are SciPy distributions. Cells are equal in the logarithm of each parameter.
    """

    names = ("amplitude", "lengthscale", "noise")

    def __init__(self, kernel, x, y, priors, cells=90):
        self.kernel, self.x, self.y = kernel, x, y
        self.edges = [np.geomspace(*prior.ppf([1e-7, 1 - 1e-7]), cells + 1) for prior in priors]
        self.axes = [np.sqrt(edges[1:] * edges[:-1]) for edges in self.edges]
        a, lengthscales, noise = self.axes
        self.log_mass = np.empty((cells,) * 3)
        for k, lengthscale in enumerate(lengthscales):
            values, vectors = np.linalg.eigh(kernel(x, x, 1.0, lengthscale))
            spectrum = np.maximum(values, 0) * a[:, None, None] ** 2 + noise[:, None] ** 2
            self.log_mass[:, k] = -0.5 * ((y @ vectors) ** 2 / spectrum + np.log(spectrum)).sum(-1)
        for prior, axis in zip(priors, np.ix_(*self.axes), strict=True):
            self.log_mass += prior.logpdf(axis) + np.log(axis)
        self.mass = np.exp(self.log_mass - special.logsumexp(self.log_mass))

    def cuts(self, name, probabilities):
        """The cell edges nearest to these quantiles, and the exact mass below each."""
        k = self.names.index(name)
        below = np.cumsum(self.mass.sum(axis=tuple({0, 1, 2} - {k})))
        nearest = [
            np.abs(special.ndtri(below.clip(0, 1)) - z).argmin()
            for z in special.ndtri(probabilities)
        ]
        return self.edges[k][1:][nearest], below[nearest]

    def predictive(self, x_new):
        """Weights, and the mean of f, its variance and the noise variance in each cell."""
        cells = [c for c in itertools.product(*map(range, self.mass.shape)) if self.mass[c] > 1e-8]
        both, moments = np.concatenate([self.x, x_new]), []
        for cell in cells:
            a, lengthscale, noise = (axis[k] for axis, k in zip(self.axes, cell, strict=True))
            mean, cov = conditional(self.kernel(both, both, a, lengthscale), noise**2, self.y)
            moments.append([mean, np.diag(cov), np.full(len(x_new), noise**2)])
        weights = np.array([self.mass[cell] for cell in cells])
        return weights / weights.sum(), *np.array(moments).transpose(1, 0, 2)


def mcse(draws):
    """The Monte Carlo error of the mean of a (chain, draw) array."""
    return float(az.mcse(np.asarray(draws, dtype=float), method="mean"))


def share_error(below, expected, draws):
    """How many standard errors the share `below` is from its expected value."""
    ess = float(az.ess(np.asarray(below, dtype=float), method="mean")) if below.any() else np.inf
    ess = min(ess, float(az.ess(np.asarray(draws), method="tail", prob=(0.05, 0.95))))
    return abs(below.mean() - expected) / np.sqrt(expected * (1 - expected) / ess)


def assert_matches_posteriordb(draws, summary, weights=1.0):
    """The mean and variance agree, within the errors of our draws and of their 10,000."""
    mean = np.mean(weights * draws)
    error = np.hypot(mcse(weights * (draws - mean)), summary["mcse_mean"])
    assert abs(mean - summary["mean"]) < 4 * error
    squares = (draws - mean) ** 2
    variance = np.mean(weights * squares)
    error = np.hypot(mcse(weights * (squares - variance)), squares.std() / np.sqrt(10_000))
    assert abs(variance - summary["sd"] ** 2) < 4 * error
