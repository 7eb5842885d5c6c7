"""What each release saved still opens, and what was written against it still runs."""

import json
import pickle
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesgp as bg
from tests.release import cases

HERE = Path(__file__).parent
FORMAT_1, FORMAT_2 = HERE / "format_1", HERE / "format_2"
ANSWERS = {
    release: json.loads((HERE / release / "answers.json").read_text(encoding="utf-8"))
    for release in cases.RELEASES
}
#: By the name of each case: its file, and what its release answered.
FILES, RELEASED = {}, {}
for release, names in cases.RELEASES.items():
    FILES |= {name: HERE / release / f"{name}.nc" for name in names}
    RELEASED |= {name: ANSWERS[release][name] for name in names}
#: Each p-value of `check` is a share of this many replicates.
REPLICATES = 2_000
#: Verdicts that a release got wrong. This MAP fit reports a period of 8, though 5 fits as well.
CORRECTED = {("map", "convergence"): "fail"}
#: Text that a release printed wrongly.
MISPRINTED = "<constant>, "
#: A word of each line that is now printed otherwise: with no unused column, or in its own zone.
REWORDED = {"proportions": "against", "change": "since"}


@pytest.fixture(scope="module", params=cases.CASES)
def saved(request):
    return request.param, bg.load(FILES[request.param])


def test_a_saved_trace_opens_whole(saved):
    name, idata = saved
    with xr.open_datatree(FILES[name], engine="h5netcdf") as raw:
        assert all(idata[group].dataset.identical(raw[group].dataset) for group in raw.children)
        kept = set(raw.attrs) - {"model", "bayesgp_format"}
        assert {key: idata.attrs[key] for key in kept} == {key: raw.attrs[key] for key in kept}


def test_a_saved_trace_gives_the_same_numbers(saved):
    found = cases.numbers(*saved)
    for question, expected in RELEASED[saved[0]]["numbers"].items():
        np.testing.assert_allclose(found[question], expected, 1e-7, 1e-9, err_msg=question)


def test_a_saved_trace_gets_the_same_verdicts(saved):
    name, idata = saved
    found = cases.verdicts(idata)
    for check, (verdict, p_value) in RELEASED[name]["verdicts"].items():
        assert found[check][0] == CORRECTED.get((name, check), verdict), check
        if p_value is not None:
            # Another processor's rounding can reorder a factor's pivots, and so the replicates.
            tests = 3 if check == "leftover_structure" else 1
            share = p_value / tests
            error = tests * np.sqrt(2 * (share * (1 - share) + 1 / REPLICATES) / REPLICATES)
            assert found[check][1] == pytest.approx(p_value, abs=4 * error), check


def test_the_same_model_has_the_same_likelihood_and_priors(saved):
    name, idata = saved
    if name == "chosen":  # the choice has changed, so its upgrade step must give the old model
        printed = idata.attrs["priors"].split("it is:\n")[1].split("\n\n")[0]
        *lines, call = textwrap.dedent(printed).splitlines()
        names = {"bg": bg, "pm": pm, "X": cases.TABLE[["month"]], "y": cases.TABLE.sales}
        exec("\n".join(lines), names)
        theta = {v: idata.posterior[v].item() for v in idata.log_prior.data_vars}
        found = eval(call, names).log_marginal_likelihood(**theta)
        assert found == pytest.approx(RELEASED[name]["log_likelihood"], rel=1e-7)
        return
    released = [line.split() for line in idata.attrs["priors"].replace(MISPRINTED, "").splitlines()]
    released = [line for line in released if REWORDED.get(name) not in line]
    released = [] if cases.CASES[name].later else released  # an update now derives priors anew
    now = [line.split() for line in str(cases.model(name)).splitlines()]
    assert all(line in now for line in released)
    # Format 1 recorded only lp, which elsewhere also holds a Jacobian or an approximation's error.
    is_plain = "approximation" not in idata.attrs and "noise_weights" not in idata.posterior
    if name in cases.FORMAT_2:
        expected = RELEASED[name]["log_likelihood"]
        assert cases.log_likelihood(name, idata) == pytest.approx(expected, rel=1e-7)
    elif idata.attrs["sampler"] == "map" and is_plain:
        log_prior = sum(terms.sum().item() for terms in idata.log_prior.data_vars.values())
        found = cases.log_likelihood(name, idata) + log_prior
        assert found == pytest.approx(idata.sample_stats.lp.item(), rel=1e-9)


@pytest.mark.parametrize(
    "name", ["metropolis", "nuts", "laplace", "exact", "sines", "counts", "outputs", "change"]
)
def test_a_new_trace_has_every_variable_and_attribute(name):
    released = cases.contents(bg.load(FILES[name]))
    assert set(released) <= set(cases.contents(cases.fitted(name)))


@pytest.mark.parametrize("name", ["dense", "linear", "state_space", "weight_space", "vecchia"])
def test_a_saved_trace_predicts_its_own_rows_as_it_did(name):
    idata = bg.load(FORMAT_1 / f"{name}.nc")
    expected = pd.read_csv(FORMAT_1 / "predictions.csv", index_col="trace").loc[name]
    found = bg.predict(idata, ci_prob=0.89).to_dataframe()[expected.columns]
    np.testing.assert_allclose(found[:3], expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("release", cases.RELEASES)
def test_a_pickled_regressor_predicts_and_fits_again(release):
    regressor = pickle.loads((HERE / release / "regressor.pickle").read_bytes())
    X, new = (table[["u", "v"]] for table in (cases.TABLE, cases.NEW))
    np.testing.assert_allclose(regressor.predict(new), ANSWERS[release]["regressor"], rtol=1e-7)
    again, fresh = (
        each.fit(X, cases.TABLE.y).predict(new) for each in (regressor, cases.regressor())
    )
    np.testing.assert_allclose(again, fresh, rtol=1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_classifier_and_predictor_answer_as_they_did():
    classifier, predictor = (
        pickle.loads((FORMAT_2 / f"{name}.pickle").read_bytes())
        for name in ("classifier", "predictor")
    )
    new, released = cases.NEW[["u", "v"]], ANSWERS["format_2"]
    np.testing.assert_allclose(classifier.predict_proba(new), released["classifier"], rtol=1e-7)
    np.testing.assert_allclose(predictor.moments(new).sd, released["predictor"], rtol=1e-7)


SHOWN_ON_NO_PAGE = (
    ".rebound_to", ".refuse_dropping", ".with_defaults", ".doubt_of_guess", ".log_chance",
)  # fmt: skip
#: The changelog gives the upgrade step.
REPLACED = (".covariance_derivatives",)


@pytest.mark.parametrize("release", cases.RELEASES)
def test_every_public_name_keeps_its_arguments_and_defaults(release):
    now = cases.signatures()
    for name, released in ANSWERS[release]["signatures"].items():
        if name.endswith(SHOWN_ON_NO_PAGE + REPLACED):
            continue
        # An argument that was required may have become optional.
        required = {argument for argument, _, default in released if default is None}
        now[name] = [
            [n, kind, None if n in required else default] for n, kind, default in now[name]
        ]
        by_position = [argument for argument in released if argument[1].startswith("POSITIONAL")]
        assert now[name][: len(by_position)] == by_position, name
        assert all(argument in now[name] for argument in released), name
        added = [argument for argument in now[name] if argument not in released]
        assert all(default or kind.startswith("VAR") for _, kind, default in added), name
    assert issubclass(bg.FitWarning, UserWarning)


@pytest.mark.parametrize("release", cases.RELEASES)
def test_every_flag_keeps_its_meaning(release):
    now = cases.flags()
    for flag, released in ANSWERS[release]["flags"].items():
        action, *rest = now[flag]["kind"]
        # A flag that may now be repeated still means the same when it is given once.
        assert released["kind"] in ([action, *rest], [action.replace("Append", "Store"), *rest])
        assert set(released["choices"]) <= set(now[flag]["choices"]), flag
        assert now[flag]["required"] <= released["required"], flag
