"""A formula means what it does in R, and is the Python that it prints."""

import textwrap

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from tests import reference
from tests.helpers import fit

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(1, 5, 48), "year": RNG.integers(2001, 2009, 48)})
DATA = DATA.assign(a=list("pq") * 24, b=list("uvw") * 16, g=np.repeat(range(8), 6), n=3)
DATA["y"] = np.exp(0.3 * DATA.x + (DATA.a == "q") + RNG.normal(0, 0.2, 48))
DATA["count"], DATA["odd name"] = RNG.poisson(DATA.y), RNG.normal(size=48)
X, YEAR, Q, V, W = DATA.x, DATA.year, DATA.a == "q", DATA.b == "v", DATA.b == "w"

#: R's names and columns, apart from the intercept.
DESIGNS = {
    "x + a": {"x": X, "a[q]": Q},
    "year * b": {"year": YEAR, "b[v]": V, "b[w]": W, "year:b[v]": YEAR * V, "year:b[w]": YEAR * W},
    "a * b": {"a[q]": Q, "b[v]": V, "b[w]": W, "a[q]:b[v]": Q & V, "a[q]:b[w]": Q & W},
    "a / x": {"a[q]": Q, "a[p]:x": ~Q * X, "a[q]:x": Q * X},
    "x:year": {"x:year": X * YEAR},
    "0 + a + b": {"a[p]": ~Q, "a[q]": Q, "b[v]": V, "b[w]": W},
    "x - 1": {"x": X},
    "(x + a + year)**2 - x:year - a:year": {"x": X, "a[q]": Q, "year": YEAR, "x:a[q]": X * Q},
    "year + I(year**2) + log(x)": {"year": YEAR, "I(year**2)": YEAR**2, "log(x)": np.log(X)},
    "C(g) + `odd name`": {f"g[{k}]": DATA.g == k for k in range(1, 8)}
    | {"odd name": DATA["odd name"]},
}


@pytest.mark.parametrize("terms", DESIGNS)
def test_coefficients_have_their_usual_names_and_values(terms):
    """With next to no noise, priors do not matter."""
    columns = pd.DataFrame(DESIGNS[terms]).astype(float)
    if not (terms.startswith("0") or terms.endswith("- 1")):
        columns.insert(0, "intercept", 1.0)
    expected = np.linalg.lstsq(columns / columns.max(), DATA.y)[0] / columns.max()
    fitted = columns @ expected
    data = DATA.assign(y=fitted + 1e-4 * (DATA.y - fitted))
    model = bg.from_formula(f"y ~ {terms}", data, noise=1e-4)
    assert isinstance(model, bg.LinearModel)
    found = bg.weight_posterior(fit(model, "map")).mean.to_series()
    assert found.index.tolist() == columns.columns.tolist()
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(y) ~ x * a + s(year, kernel='Matern32') + (x | g)", {}),
        ("y ~ s(log(x), year) + s(x, by=b) + s(year, period=4) + (1 | a/g)", {}),
        ("y ~ 0 + a + (1 | g) + (0 + x | g)", {"noise": bg.GroupNoise("b")}),
        ("count ~ log(x) + offset(log(n))", {"likelihood": bg.Poisson()}),
    ],
)
def test_the_printed_python_gives_the_same_trace(formula, options):
    model = bg.from_formula(formula, DATA, **options)
    *first, last = textwrap.dedent(str(model).split(" is:\n")[1]).splitlines()
    exec("\n".join([*first, f"model = {last}"]), names := {"bg": bg, "data": DATA})
    ours, theirs = (fit(each, "map") for each in (model, names["model"]))
    assert ours.attrs["model"] == theirs.attrs["model"]
    assert all(ours[group].equals(theirs[group]) for group in ours.children)


def test_correlated_slopes_have_the_covariance_of_a_mixed_model():
    model = bg.from_formula("y ~ 0 + (x | g)", DATA.assign(x=X - 2), noise=0.5)
    Z, sds, correlation = np.column_stack([np.ones(48), X - 2]), np.array([1.5, 0.4]), -0.6
    between = np.outer(sds, sds) * np.where(np.eye(2), 1, correlation)
    covariance = np.equal.outer(*[DATA.g.to_numpy()] * 2) * (Z @ between @ Z.T) + 0.25 * np.eye(48)
    found = model.log_marginal_likelihood(g_slopes_scale=sds, g_slopes_vine=[(1 + correlation) / 2])
    assert found == pytest.approx(reference.log_marginal(covariance, DATA.y))


def test_a_columns_origin_and_unit_change_no_answer():
    def predicted(data):
        model = bg.from_formula("y ~ year * a + I(year**2) + (year | g)", data)
        return bg.predict(fit(model, "map"), data[:5])[["f_mean", "f_sd"]].to_dataarray().values

    np.testing.assert_allclose(
        predicted(DATA), predicted(DATA.assign(year=(YEAR - 1990) * 12)), 1e-3
    )


def test_levels_and_scalings_carry_over_a_file_and_an_update(tmp_path):
    idata = fit(bg.from_formula("log(y) ~ x * b + C(year) + (x | g)", DATA[:40]), "map")
    bg.save(idata, tmp_path / "trace.nc")
    one = bg.predict(loaded := bg.load(tmp_path / "trace.nc"), DATA[5:6])
    assert one.f_mean.item() == pytest.approx(bg.predict(idata).f_mean[5].item())
    updated = bg.update(loaded, DATA[40:], DATA.y[40:], method="map", progressbar=False)
    whole = fit(bg.from_formula("log(y) ~ x * b + C(year) + (x | g)", DATA), "map")
    np.testing.assert_allclose(bg.predict(updated).f_mean, bg.predict(whole).f_mean, atol=1e-2)
    with pytest.raises(ValueError, match="has not seen 'z'"):
        bg.predict(idata, DATA[:1].assign(b="z"))


def test_a_cell_with_no_rows_is_as_uncertain_as_the_prior():
    rows = DATA[~(Q & W)]
    idata = fit(bg.from_formula("y ~ a * b + (1 | g)", rows), "map")
    sds = bg.predict(idata, {"a": ["q", "q"], "b": ["v", "w"]}, component="mean").f_sd
    assert sds[1] > rows.y.std() > sds[0]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ te(x, year)", r"te\(x, year\): write s\(x, year\)"),
        ("y ~ poly(x, 2)", r"write x \+ I\(x\*\*2\)"),
        ("y ~ x**2", r"write I\(x\*\*2\)"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ (x || g)", r"\(1 \| g\) \+ \(0 \+ x \| g\)"),
        ("y ~ x | g", "in brackets"),
        ("y ~ x year", "'year' is out of place"),
        ("y ~ .", "name each column"),
        ("y ~ (a | g)", r"write \(1 \| g:a\)"),
        ("y ~ s(x, k=5)", "learns how wiggly"),
        ("y ~ s(x, by=g)", r"by=C\(g\)"),
        ("y ~ s(x):a", r"s\(x, by=g\)"),
        ("y ~ s(a)", "holds text"),
        ("y ~ log(a)", "needs numbers"),
        ("y ~ log(g)", "needs 'g' above 0"),
        ("y ~ factor(g)", r"write C\(g\)"),
        ("y ~ __import__('os').getcwd()", "cannot read"),
        ("y ~ print(x)", "as a column"),
        ("sqrt(y) ~ x", "its log or its logit"),
        ("y ~ x + offset(log(n))", "bg.Poisson"),
        ("y ~ z", "no column 'z'"),
        ("y ~ 1", "needs a term"),
        ("y + x", "has no ~"),
        ("y ~ " + "(" * 900 + "x" + ")" * 900, "cannot read"),
    ],
    ids=lambda text: text[:25],
)
def test_what_is_not_served_is_refused_with_the_nearest_that_is(formula, words):
    with pytest.raises((TypeError, ValueError), match=words):
        bg.from_formula(formula, DATA)


def test_the_mean_has_a_panel_for_each_column_and_a_surface_is_a_map():
    idata = fit(bg.from_formula("log(y) ~ a + b + year + s(x, `odd name`)", DATA), "map")
    axes = [ax for ax in bg.plot_fit(idata).axes if ax.get_xlabel()]
    assert [ax.get_xlabel() for ax in axes] == ["year", "a", "b", "x"]
    weights = bg.weight_posterior(idata).mean.to_series()
    [line] = axes[0].lines
    slope = np.polyfit(*line.get_xydata().T, 1)[0]
    assert slope == pytest.approx(weights["year"], abs=0.002)
    assert np.diff(axes[1].lines[0].get_ydata()).item() == pytest.approx(weights["a[q]"], abs=0.01)
    is_blank = np.ma.getmaskarray(axes[3].collections[0].get_array())
    assert 0 < is_blank.mean() < 1


def test_effects_keep_the_order_of_levels():
    data = DATA.assign(b=pd.Categorical(DATA.b, ["w", "u", "v"]), week=4 * DATA.g)
    idata = fit(bg.from_formula("y ~ x + b + C(week)", data), "map")
    for by, expected in {"b": ["w", "u", "v"], "week": range(0, 32, 4)}.items():
        found = bg.effects(idata, "x", by=by).index.get_level_values(by)
        assert list(map(str, found)) == list(map(str, expected))


@pytest.mark.parametrize("covariate", ["", "+ age"])
def test_each_treatment_gets_a_curve(covariate):
    data = DATA.assign(a=np.where(DATA.g < 4, "p", "q"), age=DATA.g**2)
    idata = fit(bg.from_formula(f"log(y) ~ x * a + (1 | g) {covariate}", data), "map")
    axes = bg.plot_fit(idata).axes
    assert [ax.get_title("left") for ax in axes] == ["a = p", "a = q"]
    x, curve = axes[1].lines[-1].get_xydata().T
    typical = pd.DataFrame({"x": x, "a": "q", "age": data.age.median()})
    expected = bg.predict(idata, typical, component="mean").f_mean
    np.testing.assert_allclose(curve, np.exp(expected))
