"""The columns of the table: each public operation, beside another route to the same answer."""

import io
import json
import pickle
from contextlib import redirect_stdout
from functools import partial

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.cli import main
from bayesgp.model.base import contents_of, pymc_form_of
from bayesgp.prediction.loo import TooFewDraws
from bayesgp.pymc_bridge.log_density import log_posterior
from bayesgp.sklearn import BayesGPClassifier, BayesGPRegressor
from bayesgp.solvers.sites import FixedSites, Sites
from bayesgp.trace.posterior import Posterior
from tests import reference
from tests.combinations.case import FIRST, QUIET, UNCOMPILED
from tests.combinations.features import NEW, TABLE
from tests.helpers import problem, uncorrected

#: The table makes some ten thousand statistical comparisons, so each may fail once in a million.
LEVEL = 1e-6
ERRORS = stats.norm.isf(LEVEL / 2)
#: Two runs of EP from different starts agree to about this many nats, or sds of f.
EP = 0.01
#: What the package itself calls a negligible error of a solver, in the same units.
NEGLIGIBLE = 0.2
STEP = 1e-4

#: The columns by name; those that `make test` runs; and those that only the first models get.
OPERATIONS, QUICK, LONG = {}, [], []


def column(*lists):
    """Add an operation, by its function's name. It takes a `Case`, and a folder to write in."""

    def add(function):
        OPERATIONS[function.__name__] = function
        for names in lists:
            names.append(function.__name__)

    return add


def tolerance(case):
    """How far two solvers' or two fits' log densities may be apart, at the same θ."""
    if "approximation" not in case.idata.attrs:
        return 1e-5
    return NEGLIGIBLE if Posterior.of(case.idata).run.error else EP


def values_at(trace, case, draw=0):
    return {name: trace.posterior[name].values[0, draw] for name in case.hyperparameters}


def priors_in(idata):
    return Posterior.of(idata).structure.descriptions


def with_draws(idata, other):
    """The first trace, at the other's draws of the hyperparameters."""
    moved = idata.copy()
    moved["posterior"] = other.posterior.to_dataset()
    return moved


def assert_within_bands(draws, found):
    """So many draws of y lie beyond each end of its 80% interval, as for a count too."""
    most = stats.binom.isf(LEVEL, len(draws), 0.1)
    least = stats.binom.ppf(LEVEL, len(draws), 0.1)
    for sign, end in [(1, found.y_upper.values), (-1, found.y_lower.values)]:
        assert ((sign * draws > sign * end).sum(axis=0) <= most).all()
        assert ((sign * draws >= sign * end).sum(axis=0) >= least).all()


def assert_has_moments(draws, mean, sd):
    z = (draws - np.asarray(mean)) / np.asarray(sd)
    for values, expected in [(z, 0), (z**2, 1)]:
        error = np.maximum(values.std(axis=0), 1) / np.sqrt(len(z))
        assert (np.abs(values.mean(axis=0) - expected) < ERRORS * error).all()


def differences(case):
    """The derivatives of f's mean and sd along t."""
    ends = [case.predict(case.few, NEW.assign(t=NEW.t + h)) for h in (STEP, -STEP)]
    return [
        (ends[0][name].values - ends[1][name].values) / (2 * STEP) for name in ("f_mean", "f_sd")
    ]


# Inside PyMC


@column(QUICK)
def pm_sample(case, folder):
    """PyMC's sampler sees the density that `fit` does, and its draws come back."""
    form, vector = pymc_form_of(case.model), problem(case.model).declarations.vector
    idata = bg.from_pymc(case.model, case.sampled, **QUIET)
    ours = log_posterior(problem(case.model).declarations, form.marginal)
    found = [ours.value_and_gradient(p)[0] for p in ours.unconstrain(Posterior.of(idata).thetas)]
    np.testing.assert_allclose(found, case.sampled.sample_stats.lp[0], atol=1e-5)
    for variable in vector.variables:
        np.testing.assert_array_equal(*(t.posterior[variable.name] for t in (idata, case.sampled)))
    assert set(idata.children) == set(case.idata.children)
    assert set(idata.posterior.variables) == set(case.idata.posterior.variables)
    if idata.attrs["solver_settings"] == case.idata.attrs["solver_settings"]:
        pair = idata, with_draws(case.idata, idata)
        ours, theirs = (case.predict(uncorrected(each)) for each in pair)
        np.testing.assert_allclose(
            (ours.f_mean - theirs.f_mean) / ours.f_sd, 0, atol=tolerance(case)
        )


@column(QUICK)
def compute_log_likelihood(case, folder):
    options = {"model": case.model.pymc_model, "extend_inferencedata": False, "progressbar": False}
    found = pm.compute_log_likelihood(case.sampled, **options, **UNCOMPILED).y.values[0]

    def gap(draw):
        values = values_at(case.sampled, case, draw)
        return found[draw] - case.model.log_marginal_likelihood(**values)

    if not abs(gap(-1)) <= tolerance(case):
        # An approximate solver is sized for the posterior, which a constant gap does not move.
        # A few steps can end far from there, and then the check must say so.
        idata = bg.from_pymc(case.model, case.sampled, **QUIET)
        finding = bg.check(idata).findings["approximation"]
        assert "A finer one moves" in finding.evidence
        spread, stated = np.std([*map(gap, range(len(found)))]), Posterior.of(idata).run.error
        allowed = {"ok": NEGLIGIBLE, "note": stated.hyperparameters + NEGLIGIBLE, "fail": np.inf}
        assert spread < allowed[finding.verdict]


@column(QUICK)
def prior_predictive(case, folder):
    model = case.model.pymc_model
    theirs = pm.sample_prior_predictive(200, model=model, random_seed=1, **UNCOMPILED)
    ours = bg.sample_prior(case.model, draws=200, random_seed=2)
    a, b = (trace.prior_predictive.y.values[0] for trace in (theirs, ours))
    assert a.dtype == b.dtype
    pairs = [(a[:, -1], b[:, -1]), (np.abs(a[:, 0] - a[:, 2]), np.abs(b[:, 0] - b[:, 2]))]
    for name in set(theirs.prior.data_vars) & set(ours.prior.data_vars):
        pairs.append([t.prior[name].values.reshape(200, -1)[:, -1] for t in (theirs, ours)])
    assert min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in pairs) > LEVEL


@column(LONG)
def long_run(case, folder):
    """`pm.sample` as it comes agrees with `fit`, or else the check says that it has not mixed."""
    sampled = pm.sample(500, chains=2, cores=1, model=case.model.pymc_model, quiet=True, **QUIET)
    traces = bg.from_pymc(case.model, sampled, **QUIET), bg.fit(case.model, draws=500, **QUIET)
    if "several modes" in bg.check(traces[0]).findings["convergence"].evidence:
        return
    for name in set(case.hyperparameters) - {"noise_weights"}:
        a, b = (t.posterior[name].values.reshape(*t.posterior[name].shape[:2], -1) for t in traces)
        for k, median in enumerate(np.median(b, axis=(0, 1))):
            below = a[..., k] < median, b[..., k] < median
            error = np.hypot(*map(reference.mcse, below))
            assert abs(below[0].mean() - below[1].mean()) < ERRORS * error, name


@column(QUICK)
def pickling(case, folder):
    # A basis may refuse the lengthscales of one stray draw, but not those of the mode.
    values, point = values_at(case.at_mode, case), case.model.pymc_model.initial_point()
    model = pickle.loads(pickle.dumps(case.model))
    assert str(model) == str(case.model)
    assert model.log_marginal_likelihood(**values) == case.model.log_marginal_likelihood(**values)
    twins = case.model.pymc_model, cloudpickle.loads(cloudpickle.dumps(case.model.pymc_model))
    first, second = (each.compile_logp(mode=case.mode_of_logp)(point) for each in twins)
    assert first == second and np.isfinite(first)
    assert case.predict(pickle.loads(pickle.dumps(case.few)), ci_prob=0.8).equals(case.predicted)


# Answers


@column(QUICK)
def solver(case, folder):
    """The likelihood and the predictions are those of the textbook's algebra."""
    if (error := Posterior.of(case.idata).run.error) and error.misleads:
        # No basis suits the lengthscales that so few rows allow, and the solver was not our choice.
        assert case.has("weight_space")
        assert 'Try solver="auto"' in case.checked.findings["approximation"].remedy
        return
    values = values_at(case.idata, case)
    dense = case.model if case.has("dense") else case.build(solver="dense")
    found, expected = (model.log_marginal_likelihood(**values) for model in (case.model, dense))
    assert found == pytest.approx(expected, abs=tolerance(case))
    exact = bg.fit(dense, "map", initvals=values, predictive=False, **QUIET)
    # A solver is sized for the whole posterior, and not for each draw in its tails.
    traces = with_draws(exact, case.idata), case.idata
    exact, ours = (case.predict(uncorrected(each), draws="all") for each in traces)
    gaps = (ours.f_mean - exact.f_mean) / exact.f_sd, np.log(ours.f_sd / exact.f_sd)
    np.testing.assert_allclose(gaps, 0, atol=tolerance(case))


@column(QUICK)
def sample_functions(case, folder):
    options = {"draws": 2_000, "row_data": case.row_data(), "random_seed": 1}
    drawn = bg.sample_functions(case.few, case.X(), **options).predictions
    assert_has_moments(drawn.f.values[0], case.predicted.f_mean, case.predicted.f_sd)
    assert_within_bands(drawn.y.values[0], case.predicted)


@column(QUICK)
def replicate(case, folder):
    drawn = bg.replicate(case.few, draws=1_000, random_seed=1).posterior_predictive
    assert_within_bands(drawn.y.values[0], bg.predict(case.few, ci_prob=0.8))


@column(QUICK)
def components(case, folder):
    names = [*Posterior.of(case.few).process.terms, "mean"]
    parts = [bg.predict(case.few, case.X(), component=name).f_mean for name in names]
    np.testing.assert_allclose(sum(parts), case.predicted.f_mean, atol=1e-6)


@column(QUICK)
def derivative(case, folder):
    found = bg.predict(case.few, case.X(), derivative=0)
    atol = NEGLIGIBLE * found.f_sd.max().item() if case.has("vecchia") else 1e-4
    np.testing.assert_allclose(found.f_mean, differences(case)[0], atol=atol)


@column(QUICK)
def predictor(case, folder):
    found = pickle.loads(pickle.dumps(bg.Predictor(case.few))).moments(case.X())
    np.testing.assert_allclose(found, [case.predicted.f_mean, case.predicted.f_sd], atol=1e-6)


@column(QUICK)
def gradient(case, folder):
    found = np.array(bg.Predictor(case.few).gradient(case.X()))
    np.testing.assert_allclose(found[..., 0], differences(case), atol=1e-4)


@column(QUICK)
def to_pytensor(case, folder):
    quick, X = bg.Predictor(case.few), pt.dmatrix("X")
    if case.has("dates", "events") or "site" in case.columns:
        with pytest.raises(TypeError, match="dates or text"):
            quick.to_pytensor(X)
        found = [each.eval(mode="FAST_COMPILE") for each in quick.to_pytensor(case.X())]
    else:
        at = {X: NEW[case.columns].to_numpy()}
        found = [each.eval(at, mode="FAST_COMPILE") for each in quick.to_pytensor(X)]
    np.testing.assert_allclose(found, [case.predicted.f_mean, case.predicted.f_sd], atol=1e-6)


@column(QUICK)
def weight_posterior(case, folder):
    mean, covariance = bg.weight_posterior(case.idata)
    draws = case.idata.posterior["weights" if case.has("LinearModel") else "mean_weights"]
    draws, sd = draws.values.reshape(-1, mean.size), np.sqrt(np.diag(covariance))
    if case.has("map"):
        np.testing.assert_allclose((draws[0] - mean) / sd, 0, atol=tolerance(case))
    else:
        assert (np.abs(draws.mean(axis=0) - mean) < ERRORS * sd / np.sqrt(len(draws))).all()


@column(QUICK)
def relevance(case, folder):
    """That of t, against functions drawn at the rows before and after its shuffle."""
    posterior, table = Posterior.of(case.few), bg.relevance(case.few, ci_prob=0.5)
    X, schema = posterior.data.X, posterior.data.schema
    if outputs := posterior.process.outputs.factor:
        X, table = X[outputs.codes(X) == 0], table.loc[table.index[0][0]]
    X = X[np.random.default_rng(0).permutation(len(X))]
    both = schema.frame(np.vstack([X, np.column_stack([np.roll(X[:, 0], 1), X[:, 1:]])]))
    f = bg.sample_functions(case.few, both, draws=480, random_seed=1).predictions.f.values[0]
    sizes = np.sqrt(np.mean(np.subtract(*np.hsplit(f, 2)) ** 2, axis=1) / 2)
    row = table.loc[schema.names[0]]
    for end, share in [(row.lower, 0.25), (row.relevance, 0.5), (row.upper, 0.75)]:
        error = ERRORS * np.sqrt(2 * share * (1 - share) / 480)
        assert np.mean(sizes < end) - error < share < np.mean(sizes <= end) + error


def by_output(case):
    posterior = Posterior.of(case.few)
    return {"by": posterior.data.schema.names_at(posterior.process.outputs.columns) or None}


@column(QUICK)
def total(case, folder):
    schema = Posterior.of(case.few).data.schema
    rows = schema.frame(schema.read(case.X()).X)
    found = bg.total(case.few, rows, of="mu", random_seed=1, **by_output(case))
    mu = bg.sample_functions(case.few, rows, draws=1_000, random_seed=2).predictions.mu.values[0]
    groups = rows.groupby(by_output(case)["by"] or (lambda row: 0)).indices.values()
    sums = np.transpose([mu[:, own].sum(axis=1) for own in groups])
    shares = (sums < found["median"].to_numpy()).mean(axis=0)
    np.testing.assert_allclose(shares, 0.5, atol=ERRORS * 0.5 * np.sqrt(1 / 1_000 + 1 / 4_000))


@column(QUICK)
def effects(case, folder):
    """From one t to another at one row, whose own site is kept."""
    schema = Posterior.of(case.few).data.schema
    pair = case.X(pd.concat([NEW[:1]] * 2, ignore_index=True).assign(t=[2.0, 5.0]))
    rows = schema.frame(schema.read(pair).X)[:2]
    options = {
        "X": rows[:1],
        "by": case.name("site") if "site" in case.columns else None,
        "random_seed": 1,
    }
    [found] = bg.effects(case.few, 0, rows.iloc[:, 0].tolist(), **options)["median"]
    drawn = bg.sample_functions(case.few, rows, draws=1_000, random_seed=2).predictions
    changes = np.diff(drawn["f" if case.has("nonnegative") else "mu"].values[0])
    error = ERRORS * 0.5 * np.sqrt(1 / 1_000 + 1 / 4_000)
    assert np.mean(changes < found) - error < 0.5 < np.mean(changes <= found) + error


@column()
def loo_of_groups(case, folder):
    """Groups of one row give the usual scores, and the usual residuals."""
    idata = case.at_mode
    rows = np.arange(len(idata.observed_data.y))
    found = bg.loo(idata, groups=rows).elpd_i
    np.testing.assert_allclose(found, bg.loo(idata).elpd_i, atol=tolerance(case))
    alone, grouped = (bg.residuals(idata, groups=each).p_tail for each in (None, rows))
    np.testing.assert_allclose(grouped, alone, atol=tolerance(case))


# More rows, and later ones


@column(QUICK)
def update(case, folder):
    """It builds the model that all the rows would have given."""
    later = TABLE[-2:]
    options = {"row_data": case.row_data(later), "method": "map", "draws": 1, **QUIET}
    options["slopes"] = case.arguments(later).get("slopes")
    updated = bg.update(case.idata, case.X(later), case.y(later), **options)
    whole = case.build(TABLE)
    # The title may spell one prior in two ways: as a vector, or entry by entry.
    descriptions = updated.attrs["model"], contents_of(whole).description
    # Several outputs' rows come in another order. So their sums round differently, and a user's
    # kernel leaves its fingerprint at other rows.
    ignored = dict.fromkeys(["title", "fingerprint"] if case.has("outputs") else ["title"])
    read = partial(json.loads, parse_float=lambda text: round(float(text), 10))
    ours, theirs = (read(each)["fields"] | ignored for each in descriptions)
    assert ours == theirs
    assert updated.attrs["priors"].splitlines()[1:] == str(whole).splitlines()[1:]


@column(QUICK)
def loo(case, folder):
    """The last row's leave-one-out density is its prediction by the others, at the same θ."""
    idata = case.at_mode
    posterior, last = Posterior.of(idata), len(idata.observed_data.y) - 1
    thetas, marginal, row = posterior.thetas, posterior.marginal, posterior.data.take([last])
    sites = (np.atleast_2d(each) for each in marginal.sites(thetas)[:2])
    others = Sites(*(np.delete(each, last, 1) if each.shape[1] > 1 else each for each in sites))
    fixed = FixedSites(slopes=marginal.solver.fixed.slopes)
    solver = marginal.solver.with_rows(posterior.data.X[:last], fixed)
    moments = solver.condition(thetas, others).moments(row.X)
    expected = marginal.predictive(thetas, row, *moments).log_density(row.y).item()
    assert bg.loo(idata).elpd_i.values[-1] == pytest.approx(expected, abs=tolerance(case))


@column(QUICK)
def compare(case, folder):
    try:
        table = bg.compare({"all": case.idata, "again": case.idata})
    except TooFewDraws:
        # That is right only if one draw fills the fifth of them that Pareto smoothing takes.
        _, repeats = np.unique(Posterior.of(case.idata).thetas, axis=0, return_counts=True)
        assert repeats.max() >= repeats.sum() / 5
        return
    np.testing.assert_allclose(table.elpd, bg.loo(case.idata).elpd)
    if case.hyperparameters and not case.has("map"):
        np.testing.assert_allclose(table.elpd, az.loo(case.idata).elpd)


@column(QUICK)
def forecast(case, folder):
    future, schema = TABLE[-2:], Posterior.of(case.few).data.schema
    names, pairs = schema.names, list(zip(schema.layout, case.columns, strict=False))[1:]
    given = future.replace({"a": 0, "b": 1}) if case.has("two inputs") else future
    others = {name: given[c].tolist() for name, c in pairs if name in names and c != "site"}
    found = bg.forecast(case.few, 2, X=others or None)
    if "site" in case.columns:  # each site's two steps, under each output
        future = pd.concat([future.assign(site=site) for site in "ab"], ignore_index=True)
    expected = bg.predict(case.few, case.X(future))
    np.testing.assert_allclose(np.sort(found.f_mean), np.sort(expected.f_mean), atol=1e-6)


@column()
def backtest(case, folder):
    table = bg.backtest(case.model, 2, origins=1, method="map", **QUIET)
    past, future = FIRST[:-2], FIRST[-2:]
    # With the origin's own seed, since another may lead the search to another peak.
    [seed] = np.random.default_rng(QUIET["random_seed"]).spawn(1)
    idata = bg.fit(case.build(past), "map", random_seed=seed, progressbar=False)
    y = case.y(future) == "wet" if case.has("Bernoulli") else case.y(future)
    errors = np.abs(case.predict(idata, future).y_median.values - np.ravel(y, order="F"))
    assert np.mean(table.mae["model"]) == pytest.approx(errors.mean(), rel=1e-6)


# Files, verdicts and front ends


@column(QUICK)
def save_and_check(case, folder):
    bg.save(case.idata, folder / "trace.nc")
    loaded = bg.load(folder / "trace.nc")
    assert loaded.identical(case.idata)
    assert str(bg.check(loaded, cores=2)) == str(case.checked)


def drawn(figure):
    """The vertices of each line and each band, or of each set of points, in a figure."""
    lines = [line.get_xydata() for ax in figure.axes for line in ax.lines]
    return lines + [each.get_offsets() for ax in figure.axes for each in ax.collections]


@column(QUICK)
def plot_fit(case, folder):
    figure = bg.plot_fit(case.few)
    assert drawn(figure) and all(np.isfinite(each).all() for each in drawn(figure))
    if case.columns == ["t"] and not case.has("dates", "outputs"):
        x, curve = max(drawn(figure), key=len).T
        found = bg.predict(case.few, x)
        expected = [found[name] for name in ("mu_median", "mu_mean", "f_mean") if name in found]
        assert any(np.allclose(curve, each) for each in expected)


@column()
def plot_components(case, folder):
    figure = bg.plot_components(case.few)
    assert drawn(figure) and all(np.isfinite(each).all() for each in drawn(figure))


@column()
def plot_functions_and_kernel(case, folder):
    sweep = case.X(pd.concat([NEW[:1]] * 20, ignore_index=True).assign(t=np.linspace(1, 12, 20)))
    lines = drawn(bg.plot_functions(case.few, sweep, draws=3, random_seed=1))
    f = bg.sample_functions(case.few, sweep, draws=3, random_seed=1).predictions.f.values[0, 0, :20]
    # A link can round several values of f to one probability, so a line need only never fall.
    rises = [np.diff(line[np.argsort(f), 1]) for line in lines if len(line) == 20]
    assert any((rise >= 0).all() and rise.any() for rise in rises)
    assert all(np.isfinite(each).all() for each in drawn(bg.plot_kernel(case.few)))


@column()
def report(case, folder):
    bg.write_report(case.idata, folder / "report.html")
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert case.checked.as_html() in page and page.count("<img") > 2


@column(QUICK)
def command(case, folder):
    bg.save(case.few, folder / "trace.nc")
    schema = Posterior.of(case.few).data.schema
    rows = schema.frame(schema.read(case.X()).X)
    rows.to_csv(folder / "new.csv", index=False)
    with redirect_stdout(printed := io.StringIO()):
        assert main(["predict", str(folder / "trace.nc"), str(folder / "new.csv")]) == 0
    found = pd.read_csv(io.StringIO(printed.getvalue()))
    np.testing.assert_allclose(found.f_mean, case.predicted.f_mean, rtol=1e-5)


@column()
def regressor(case, folder):
    arguments, options = case.arguments(FIRST), {"method": "map", "random_state": 1}
    if case.has("Bernoulli"):
        estimator = BayesGPClassifier(link=arguments.pop("likelihood").link, **arguments, **options)
        found = estimator.fit(case.X(FIRST), case.y(FIRST)).predict_proba(case.X())[:, 1]
    else:
        estimator = BayesGPRegressor(**arguments, **options)
        found = estimator.fit(case.X(FIRST), case.y(FIRST)).predict(case.X())
    assert priors_in(estimator.idata_) == priors_in(case.idata)
    expected = bg.predict(estimator.idata_, case.X())
    np.testing.assert_allclose(found.ravel("F"), expected.get("y_mean", expected.f_mean), atol=1e-9)
