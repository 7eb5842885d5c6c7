"""The small regression that gives the linear part's weights, in every solver."""

import numpy as np

from bayesgp.base.arrays import Array


class Regression:
    """The posterior of u ~ N(0, I), given r ~ N(Z u, I): R&W eq. 2.8, whitened.

    A QR factorisation of [[Z, r], [I, 0]] gives it without forming ZᵀZ, whose condition number
    is the square of Z's. `whitened` is [Z, r], with shape (batch, rows, weights + 1).
    """

    def __init__(self, whitened: Array) -> None:
        batch, rows, width = whitened.shape
        stacked = np.zeros((batch, rows + width - 1, width))
        stacked[:, :rows], stacked[:, rows:] = whitened, np.eye(width - 1, width)
        stacked[~np.isfinite(whitened).all(axis=(1, 2))] = np.nan
        R = np.linalg.qr(stacked, mode="r")
        pivots = np.abs(np.einsum("bii->bi", R))
        #: log N(r | 0, I + Z Zᵀ), less its constant.
        self.log_density = -0.5 * pivots[:, -1] ** 2 - np.log(pivots[:, :-1]).sum(axis=1)
        #: The covariance is root rootᵀ.
        self.root = np.linalg.inv(R[:, :-1, :-1])
        self.mean = np.matvec(self.root, R[:, :-1, -1])
