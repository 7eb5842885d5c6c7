"""Today's format: its fields, its priors, and the upgrades from earlier ones."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesgp as bg
from bayesgp.base.storable import Storable, decode
from bayesgp.model.base import contents_of
from bayesgp.parameters.families import FAMILIES, Prior
from bayesgp.parameters.settings import Free, free_places
from bayesgp.trace.description import structure_of
from bayesgp.trace.upgrade import upgrade
from tests import own
from tests.helpers import fit
from tests.release import cases

ROOT = Path(__file__).parents[1]


def objects(description):
    if isinstance(description, dict) and "class" in description:
        yield description
        if description["module"] != "bayesgp":
            return  # what a user's class holds is stored whole
    if isinstance(description, dict | list):
        for item in description.values() if isinstance(description, dict) else description:
            yield from objects(item)


@pytest.fixture(scope="module")
def descriptions():
    return {name: json.loads(contents_of(cases.model(name)).description) for name in cases.CASES}


def test_the_fields_are_those_in_the_manual_and_in_the_releases_files(descriptions):
    """A change here is a new format, and needs a step in `upgrade`."""
    page = (ROOT / "docs" / "trace.md").read_text(encoding="utf-8").split("### Format 3")[1]
    rows = [
        [re.findall(r"`(\w+)`", cell) for cell in line.split("|")[1:3]]
        for line in page.splitlines()
        if line.startswith("| `")
    ]
    documented = {name: own_fields for names, own_fields in rows for name in names}
    files = (ROOT / "tests" / "release" / "format_2").glob("*.nc")
    X = {"day": pd.date_range("2024", periods=9), "offer": ["a", "b", "a"] * 3, "v": range(9)}
    mean = bg.Hinges(1, on="v") + bg.Events("offer") + bg.Holidays("US") + bg.Shifts(4, on="v")
    since = bg.GP(
        X, np.arange(9), bg.SE(on="day") + bg.Slopes("v"), mean=mean, transform="nonnegative"
    )
    shaped = [
        bg.GP([1, 2, 30], y, likelihood=kind(), increasing=0)
        for kinds, y in [
            ([bg.Gamma, bg.Tweedie, bg.Beta], [0.1, 0.3, 0.6]),
            ([bg.Ordinal], [1, 2, 3]),
        ]
        for kind in kinds
    ]
    for written in descriptions, [upgrade(json.loads(bg.load(f).attrs["model"]), 2) for f in files]:
        written = [
            written,
            *(json.loads(contents_of(each).description) for each in [since, *shaped]),
        ]
        ours = (each for each in objects(written) if each["module"] == "bayesgp")
        assert {each["class"]: list(each["fields"]) for each in ours} == documented


@pytest.mark.parametrize("name", cases.FORMAT_1)
def test_an_upgraded_description_is_todays_less_what_format_1_lacked(name, descriptions):
    old = json.loads(bg.load(ROOT / "tests" / "release" / "format_1" / f"{name}.nc").attrs["model"])
    found, expected = upgrade(old, 1), json.loads(json.dumps(descriptions[name]))
    for each in objects([found, expected]):
        stored = each["fields"]
        if each["class"] == "Parameter":
            stored["support"]["fields"]["includes_lower"] = stored["unit"] = stored["prior"] = None
        if each["class"] == "Column" and stored["origin"]:
            stored["origin"] = stored["origin"][:26]  # pandas 2 counts nanoseconds
        if each["class"] == "Structure":
            stored["fingerprint"] = stored["fingerprint"] is not None
        if each["module"] != "bayesgp":
            stored.pop("amplitude", None)
    assert rounded(found) == rounded(expected)


def rounded(description):
    return json.loads(json.dumps(description), parse_float=lambda text: f"{float(text):.9g}")


def test_what_is_drawn_from_a_format_1_trace_saves_and_opens(tmp_path):
    old = bg.load(ROOT / "tests" / "release" / "format_1" / "free_order.nc")
    bg.save(bg.sample_functions(old, [1.0, 2.0], draws=3), tmp_path / "draws.nc")
    assert len(bg.plot_functions(bg.load(tmp_path / "draws.nc")).axes[0].lines) == 3


PRIORS = {
    family: getattr(pm, family).dist(*arguments)
    for families, arguments in [
        (["Normal", "LogNormal", "Cauchy", "Laplace", "Uniform", "Logistic", "Gumbel"], (-1, 2)),
        (["Gamma", "InverseGamma", "Weibull", "Beta", "HalfStudentT"], (3, 2)),
        (["HalfNormal", "HalfCauchy", "Exponential"], (2,)),
    ]
    for family in families
}
PRIORS["StudentT"] = pm.StudentT.dist(4, mu=-1, sigma=2)
PRIORS["SkewNormal"] = pm.SkewNormal.dist(mu=-1, sigma=2, alpha=3)
PRIORS["LogitNormal"] = pm.LogitNormal.dist(-1, 2)
PRIORS["TruncatedNormal"] = pm.TruncatedNormal.dist(-1, 2, upper=3)


def stored_parameters(model):
    return decode(json.loads(contents_of(model).description)).parameters.hyperparameters


def log_density(prior, at):
    prior = prior.distribution() if isinstance(prior, Prior) else prior
    return pm.logp(prior, at).eval(mode="FAST_COMPILE")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stored_prior_is_the_one_that_was_given(base, family):
    stored, *_ = stored_parameters(bg.GP(*base, mean=own.Wave(height=PRIORS[family])))
    assert (stored.prior.base_family, stored.prior.is_default) == (family, False)
    at = np.array([-3, -0.5, 0.2, 0.9, 2.5, 4])
    expected = log_density(PRIORS[family], at)
    np.testing.assert_allclose(log_density(stored.prior, at), expected, rtol=1e-6)
    lower, upper = stored.support.lower, stored.support.upper
    is_inside = (at > (-np.inf if lower is None else lower)) & (
        at < (np.inf if upper is None else upper)
    )
    np.testing.assert_array_equal(is_inside, np.isfinite(expected))


def test_a_trace_stores_each_default_prior_and_marks_a_rare_family():
    table = cases.TABLE
    kernel = bg.RQ(lengthscale=pm.Gamma.dist([2, 3], 1), alpha=pm.Wald.dist(1, 1))
    idata = fit(bg.GP(table[["when", "v"]], table.y, kernel), "map")
    amplitude, first, second, alpha, noise = structure_of(idata).parameters.hyperparameters
    assert [p.unit for p in (amplitude, first, second, alpha, noise)] == [
        "y",
        "days",
        "x",
        None,
        "y",
    ]
    assert (first.prior.arguments["alpha"], second.prior.arguments["alpha"], alpha.prior) == (
        2,
        3,
        None,
    )
    for name, stored in [("amplitude", amplitude.prior), ("noise", noise.prior)]:
        assert stored.is_default
        expected = idata.log_prior[name].item()
        assert log_density(stored, idata.posterior[name].item()) == pytest.approx(
            expected, rel=1e-6
        )


def test_only_a_time_takes_a_duration():
    model = bg.GP(cases.TABLE.when, cases.TABLE.y, noise=1)
    found = model.log_marginal_likelihood(amplitude=1, lengthscale=pd.Timedelta("36h"))
    assert found == model.log_marginal_likelihood(amplitude=1, lengthscale=1.5)
    with pytest.raises(TypeError, match="amplitude is a duration"):
        model.log_marginal_likelihood(amplitude=pd.Timedelta("1D"), lengthscale=1)


def test_two_of_our_classes_cannot_share_a_name():
    with pytest.raises(TypeError, match="has this one already"):
        type("Constant", (Storable,), {"__module__": "bayesgp.process.mean"})


def test_a_description_with_other_fields_is_called_damaged(base_fit):
    idata = base_fit.copy()
    idata.attrs["model"] = idata.attrs["model"].replace('"intercept_scale"', '"intercept"')
    with pytest.raises(ValueError, match="description of LinearPart is damaged"):
        bg.predict(idata)


def test_free_places_are_found_at_any_depth():
    assert free_places({"scales": (1.0, Free(4)), "weights": Free(6, 8)}) == [4, 6, 7]
