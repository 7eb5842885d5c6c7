"""The satellite temperatures of Heaton et al. (2019), against GPBoost and the exact answer."""

import numpy as np
import pandas as pd
from scipy import fft
from scipy.sparse.linalg import LinearOperator, cg

import bayesgp as bg
from benchmarks.common import data_file, timed, verdict
from benchmarks.scale import summary

GRID = np.array([500, 300])


def halves():
    table = pd.read_csv(data_file("heaton_satellite_temps.csv"))
    parts = table[table.test == 0], table[table.test == 1]
    return [(part[["lon", "lat"]], part.temp.to_numpy()) for part in parts]


def design(X):
    return np.column_stack([np.ones(len(X)), X - [-93.6, 35.7]])


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def exact_mean(X, y, new, amplitude, lengthscale, noise):
    """With no neighbours. The rows lie on a grid, so a product with K is a convolution."""
    both = np.vstack([X, new])
    steps = np.ptp(both, axis=0) / (GRID - 1)
    cells, new_cells = (
        tuple(np.rint((Z - both.min(axis=0)) / steps).astype(int).T) for Z in (X, new)
    )
    across, up = (
        fft.fftfreq(2 * n, 1 / (2 * n * step))
        for n, step in zip(GRID, steps / lengthscale, strict=True)
    )
    spectrum = fft.rfft2(amplitude**2 * np.exp(-np.hypot(across[:, None], up))).real

    def convolved(values, spectrum):
        field = np.zeros(2 * GRID)
        field[cells] = values
        return fft.irfft2(fft.rfft2(field) * spectrum)

    def operator(spectrum):
        return LinearOperator((len(y), len(y)), lambda values: convolved(values, spectrum)[cells])

    def solve(values):
        noisy = spectrum + noise**2
        solution, failed = cg(operator(noisy), values, M=operator(1 / noisy), rtol=1e-6)
        assert not failed
        return solution

    H = design(X)
    solved = np.column_stack([solve(column) for column in (*H.T, y - y.mean())])
    weights = np.linalg.solve(H.T @ solved[:, :-1], H.T @ solved[:, -1])
    field = convolved(solved[:, -1] - solved[:, :-1] @ weights, spectrum)
    return y.mean() + design(new) @ weights + field[new_cells]


def ours(isotropic=True, draws=400):
    (X, y), (new, truth) = halves()
    model = bg.GP(X, y, bg.Matern12(isotropic=isotropic), mean="linear")
    fitting, idata = timed(bg.fit, model, draws=draws, tune=75, random_seed=1, progressbar=False)
    yield f"fit: {fitting:.0f} s, {summary(idata)} {idata.attrs['solver_settings']}"
    predicting, found = timed(bg.predict, idata, new, ci_prob=0.95)
    covered = np.mean((found.y_lower.values < truth) & (truth < found.y_upper.values))
    yield f"predictions: {predicting:.0f} s; 95% intervals cover {covered:.1%}"
    yield f"{verdict((fitting + predicting) / 1200, most=1)} of 20 minutes"
    rmse = rms(found.f_mean.values - truth)
    yield f"RMSE {rmse:.3f}, {verdict(rmse / 1.57, most=1)} of 1.57"

    medians = idata.posterior.median(["chain", "draw"])
    theta = [medians[name].values for name in ("amplitude", "lengthscale", "noise")]
    exact = exact_mean(X.to_numpy(), y, new.to_numpy(), *theta)
    gaps = np.sort(np.abs(found.f_mean.values - exact) / found.f_sd.values)
    yield (
        f"exact at the medians {np.hstack(theta).round(4)}: RMSE {rms(exact - truth):.3f}; "
        f"ours is {rms(gaps):.2f} sd from it, and {rms(gaps[-len(gaps) // 10 :]):.2f} at the "
        "worst tenth"
    )


def gpboost():
    import gpboost

    (X, y), (new, truth) = ((X.to_numpy(), y) for X, y in halves())
    peer = gpboost.GPModel(
        gp_coords=X, cov_function="exponential", gp_approx="vecchia", num_neighbors=20
    )
    seconds, _ = timed(peer.fit, y=y, X=design(X))
    yield f"point estimate: {seconds:.0f} s, {np.ravel(peer.get_cov_pars()).round(4)}"
    for count in (40, 150):
        peer.set_prediction_data(num_neighbors_pred=count)
        seconds, found = timed(
            peer.predict, gp_coords_pred=new, X_pred=design(new), predict_var=True
        )
        rmse = rms(found["mu"] - truth)
        yield f"{count} neighbours to predict: {seconds:.0f} s, RMSE {rmse:.3f}"
