"""The manual's Python runs, prints what the pages show, and bears out what they claim.

After a change that is meant to alter a page's output, run `python -m scripts.draw_manual`.
"""

import io
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli import main
from scripts.draw_manual import COLUMNS, PAGES, ROOT, examples, run
from tests.helpers import ARVIZ_DEPRECATION

NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?"
#: Findings that a page says can go either way.
BORDERLINE = {"tutorial.md": {"outliers"}}


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def failures(report):
    return set(re.findall(r"^(\w+) +FAIL", report, re.MULTILINE))


def assert_shows(page, code, shown, printed):
    """The words are the same, and so are the numbers, up to rounding and Monte Carlo error."""
    if "bg.check(" in code:  # its figures are too noisy to compare
        assert failures(printed) ^ failures(shown) <= BORDERLINE.get(page.name, set()), printed
        return
    assert re.sub(NUMBER, "#", printed).split() == re.sub(NUMBER, "#", shown).split()
    numbers = re.findall(NUMBER, shown)
    # Those rounded to whole numbers still print with ".0".
    decimals = max((len(n.removesuffix(".0").partition(".")[2]) for n in numbers), default=0)
    # The tails of a hyperparameter's posterior are far noisier than a prediction.
    share = 0.25 if "az.summary(" in code else 0.02 if decimals == 0 else 0
    expected = pytest.approx(
        [float(n) for n in numbers], rel=share, abs=2 * 10.0 ** -min(decimals, 2)
    )
    assert [float(n) for n in re.findall(NUMBER, printed)] == expected, printed


def width(idata, X, of="y"):
    answer = bg.predict(idata, X, draws=100)
    return (answer[f"{of}_upper"] - answer[f"{of}_lower"]).to_numpy()


def tutorial(page):
    first, mended = page["first"], page["idata"]
    assert width(mended, [500]) < width(first, [500])
    assert width(mended, [2000]) > width(first, [2000])
    # "The curve has also lost its waves."
    incomes = np.linspace(400, 2800, 25)
    falls = [(np.diff(bg.predict(fit, incomes).y_median) < 0).any() for fit in (first, mended)]
    assert falls == [True, False]
    assert all(finding.ok for finding in bg.check(mended).findings.values())
    assert 0.9 < page["inside"].mean() < 0.99
    np.testing.assert_allclose(page["again"].f_mean, page["answer"].f_mean[1000])


def which_kernel(page):
    loser = page["ranking"].loc["smooth"]
    assert -loser.elpd_diff > 2 * loser.dse


def weights_to_functions(page):
    x, y = page["x"].to_numpy(), page["y"].to_numpy()
    for column in ("f_mean", "f_sd"):
        np.testing.assert_allclose(page["one"][column], page["other"][column], atol=1e-6)

    # The page's formulas, as they are written there.
    Phi = np.column_stack([np.ones_like(x), x])
    A = Phi.T @ Phi / 130**2 + np.diag([100.0**-2, 3.0**-2])
    np.testing.assert_allclose(page["weights"].mean, np.linalg.solve(A, Phi.T @ y) / 130**2)

    K = 130**2 * np.exp(-(np.subtract.outer(x, x) ** 2) / (2 * 15**2))
    gain = np.linalg.solve(K + 130**2 * np.eye(len(x)), K).T
    answer = bg.predict(page["smooth"])
    np.testing.assert_allclose(answer.f_mean, gain @ y, atol=1e-6)
    np.testing.assert_allclose(answer.f_sd**2, np.diag(K - gain @ K))

    # Dense bumps of width ℓ/√2 give that SE kernel.
    bumps = np.exp(-(np.subtract.outer(x, np.arange(-200, 200)) ** 2) / 15**2)
    np.testing.assert_allclose(bumps @ bumps.T / (bumps[0] @ bumps[0]), K / 130**2, atol=1e-9)


def inference(page):
    quick, full = (bg.predict(page["traces"][method]) for method in ("map", "mcmc"))
    assert (quick.f_sd < full.f_sd).all()
    assert quick.f_mean.std() < page["y"].std() / 10


def noise(page):
    weights = page["robust"].posterior["noise_weights"].to_numpy().ravel()
    assert set(np.argsort(weights)[:3]) == {8, 19, 30}


def predictions(page):
    whole, cycle = (bg.predict(page["idata"], component=name) for name in (None, "cycle"))
    np.testing.assert_allclose(page["deseasonalised"].f_mean + cycle.f_mean, whole.f_mean)
    assert (cycle.f_sd > whole.f_sd).all()


#: What a page says in words or pictures, given the names that its examples define.
CLAIMS = {
    "tutorial.md": tutorial,
    "which-kernel.md": which_kernel,
    "weights-to-functions.md": weights_to_functions,
    "inference.md": inference,
    "noise.md": noise,
    "predictions.md": predictions,
}


@pytest.mark.filterwarnings(ARVIZ_DEPRECATION)
@pytest.mark.parametrize(
    "page",
    # pm.sample compiles for a minute.
    [
        pytest.param(p, marks=[pytest.mark.study] * ("pm.sample(" in p.read_text("utf-8")))
        for p in PAGES
        if examples(p)
    ],
    ids=lambda page: page.name,
)
def test_examples_do_what_the_page_says(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", COLUMNS)
    names = {}
    for example, printed in run(page, names):
        if example["output"] is not None:
            assert_shows(page, example["code"], example["output"], printed)
    if page.name in CLAIMS:
        CLAIMS[page.name](names)


@pytest.mark.study
def test_the_tutorials_commands_print_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = read("tutorial.md").replace("examples/", f"{shlex.quote(ROOT.as_posix())}/examples/")
    for command in re.findall(r"^bayesgp (.*)", text.replace("\\\n", ""), re.MULTILINE):
        assert main(shlex.split(command)) == 0
        printed = capsys.readouterr().out
    [shown] = re.findall(r"```csv\n(.*?)```", text, re.DOTALL)
    tables = (pd.read_csv(io.StringIO(table)) for table in (printed, shown))
    pd.testing.assert_frame_equal(*tables, rtol=0.05)


def test_the_api_page_has_every_public_name():
    table, _, reference = read("api.md").partition("\n## ")
    public = {*bg.__all__, "BayesGPClassifier", "BayesGPRegressor"}
    assert public <= set(re.findall(r"`(\w+)`", table))
    assert public == set(re.findall(r"\w+", " ".join(re.findall(r"members: \[([^]]+)", reference))))


def test_every_picture_is_shown():
    shown = {name for p in PAGES for name in re.findall(r"images/([\w.-]+)", p.read_text("utf-8"))}
    assert shown == {picture.name for picture in ROOT.glob("docs/images/*")}


def test_links_lead_somewhere():
    """By GitHub's rules for anchors. `make docs` checks them by the site's."""

    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, path)
