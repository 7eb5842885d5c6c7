from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.checks.examination import Examination
from bayesgp.report.figures import diagnostics
from tests.helpers import fit


class Page(HTMLParser):
    def __init__(self, idata, folder):
        super().__init__()
        self.tags, self.images, self.text = set(), {}, ""
        bg.write_report(idata, folder / "report.html")
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images[dict(attributes)["alt"]] = dict(attributes)["src"]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_whole_and_names_stay_text(tmp_path):
    names = ["<script>a</script>", r"_cost/$\bad{$"]
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30, 2)), columns=names)
    y = (np.sin(X).sum(axis=1) + 0.2 * rng.normal(size=30)).rename("<i>$y$ & co")
    page = Page(fit(bg.GP(X, y)), tmp_path)
    assert page.tags.isdisjoint({"script", "i", "link", "a"})
    assert all(name in page.text for name in [*names, y.name, "LogNormal", "ess_bulk", "outliers"])
    assert all(source.startswith("data:image/png;base64,") for source in page.images.values())
    expected = {"The fit", "The checks", "Traces", "Pairs", "Prior and posterior"}
    assert expected | {"Leave-one-out PIT", "Replicated data sets", "Replicated sd"} <= {
        *page.images
    }
    assert plt.get_fignums() == []


@pytest.mark.parametrize(
    ("options", "words"), [({}, "MAP"), ({"weight_scale": 1, "noise": 1}, "exact")]
)
def test_a_fit_without_draws_says_what_is_missing(base, tmp_path, options, words):
    page = Page(fit(bg.LinearModel(*base, **options), "map"), tmp_path)
    assert words in page.text and "too few draws" in page.text
    assert "The checks" in page.images and "Traces" not in page.images


def test_a_statistic_that_every_replicate_shares_is_said_in_words(tmp_path):
    x = np.linspace(0, 6, 60)
    successes = np.random.default_rng(0).binomial(3, 0.6 + 0.3 * np.sin(x))
    page = Page(fit(bg.GP(x, successes, likelihood=bg.Binomial(3)), "map"), tmp_path)
    assert "Every replicated data set has the same highest value" in page.text
    assert "Replicated sd" in page.images and "Replicated highest value" not in page.images


def test_a_bad_path_is_named(base_fit, tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        bg.write_report(base_fit, tmp_path / "absent" / "report.html")


@pytest.mark.parametrize("column", ["output", "site"])
def test_outputs_and_distant_levels_each_get_their_own_replicates(column):
    x = np.linspace(0, 10, 30)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.2, (2, 30)) + [[0], [5_000]]
    if column == "output":
        model = bg.GP(x, pd.DataFrame({"a": y[0], "b": y[1]}))
    else:  # the one row of c has no distribution to show
        X = pd.DataFrame({"x": [*x, *x, 5], "site": [*"a" * 30, *"b" * 30, "c"]})
        model = bg.GP(X, np.append(y, 900), mean=bg.Levels("site"))
    figures = {each.title: each.figure for each in diagnostics(Examination(fit(model, "map"), 0))}
    limits = {ax.get_title(): ax.get_xlim() for ax in figures["Replicated data sets"].axes}
    assert [*limits] == [f"{column} = a", f"{column} = b"]
    for (low, high), own in zip(limits.values(), y, strict=True):
        assert own.min() - 2 < low < own.min() and own.max() < high < own.max() + 2
    assert all(np.ptp(ax.get_xlim()) < 100 for ax in figures["The checks"].axes)
    plt.close("all")
