"""Kernels and means as a user would write them, each beside the same in plain NumPy."""

import numpy as np
import pytensor.tensor as pt

import bayesgp as bg


class Brownian(bg.Kernel):
    def covariance(self, x, x2):
        return pt.minimum(x[..., 0], x2[..., 0])


def brownian(X, X2):
    return np.minimum.outer(X[:, 0], X2[:, 0])


class Gibbs(bg.Kernel):
    """R&W eq. 4.32, with the lengthscale scale · exp(growth · x) along each column."""

    def covariance(self, x, x2, growth, scale=1.0):
        a, b = scale * pt.exp(growth * x), scale * pt.exp(growth * x2)
        total = a**2 + b**2
        return pt.exp((pt.log(2 * a * b / total) / 2 - (x - x2) ** 2 / total).sum(axis=-1))


def gibbs(X, X2, growth, scale=1.0):
    K = np.ones((len(X), len(X2)))
    for u, v in zip(X.T, X2.T, strict=True):
        a, b = scale * np.exp(growth * u), scale * np.exp(growth * v)
        total = np.add.outer(a**2, b**2)
        K = (
            K
            * np.sqrt(2 * np.outer(a, b) / total)
            * np.exp(-(np.subtract.outer(u, v) ** 2) / total)
        )
    return K


class NeuralNetwork(bg.Kernel):
    """R&W eq. 4.29, with Σ = diag(bias², weight², …)."""

    def covariance(self, x, x2, bias, weight):
        def inner(a, b):
            return 2 * (bias**2 + weight**2 * (a * b).sum(axis=-1))

        return (
            2 / np.pi * pt.arcsin(inner(x, x2) / pt.sqrt((1 + inner(x, x)) * (1 + inner(x2, x2))))
        )


def neural_network(X, X2, bias, weight):
    a, b = (np.column_stack([np.full(len(Z), bias), weight * Z]) for Z in (X, X2))
    norms = np.outer(1 + 2 * (a**2).sum(axis=1), 1 + 2 * (b**2).sum(axis=1))
    return 2 / np.pi * np.arcsin(2 * a @ b.T / np.sqrt(norms))


class PoweredExponential(bg.Stationary):
    def correlation(self, r, power):
        return pt.exp(-(r**power))


class Saturation(bg.Mean):
    def values(self, x, top, half):
        return top * x[:, 0] / (half + x[:, 0])


class Wave(bg.Mean):
    def values(self, x, height, rate=1.0):
        return height * pt.sin(rate * x[:, 0])
