"""The command on counts, classes and limits."""

import io
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli import main
from bayesgp.cli.flags import command_parser
from bayesgp.cli.models import model_of
from bayesgp.cli.wording import in_flags
from bayesgp.model.base import contents_of
from tests.helpers import ARVIZ_DEPRECATION, fit


def data_of(tmp_path, text, *flags):
    (path := tmp_path / "data.csv").write_text(text, encoding="utf-8")
    options: Namespace = command_parser().parse_args(
        ["fit", str(path), "--x", "x", "--y", "y", "--out", "-", *flags]
    )
    return contents_of(model_of(options)).problem.likelihood.data


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,<0.5\n2,1.25\n3,>9\n4,2\n",
        "x,y\n1, < 0.5\n2,1.25\n3,>= 9\n4,2\n",
        "x;y\n1;≤0,5\n2;1,25\n3;≥9\n4;2\n",
        'x,y\n1,"<5e-1"\n2,1.25\n3,>9.0\n4,2\n',
    ],
)
def test_limits_are_read_however_they_are_spelt(tmp_path, text):
    data = data_of(tmp_path, text)
    assert data.y.tolist() == [0.5, 1.25, 9, 2]
    assert data.row_data["is_below"].tolist() == [1, 0, 0, 0]
    assert data.row_data["is_above"].tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("cells", ["0 1 1 0", "no yes yes no", "FALSE true True false", "1 2 2 1"])
def test_classes_are_read_however_they_are_spelt(tmp_path, cells):
    text = "x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(cells.split()))
    assert data_of(tmp_path, text, "--likelihood", "bernoulli").y.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("second", "flags", "words"),
    [
        ("<LOD", "", "row 3: '<LOD' is not a number. .* write its limit, .* bias the fit$"),
        ("<5", "--likelihood poisson", "row 3: '<5' is a limit, which --likelihood poisson cannot"),
        ("2", "--likelihood censored", "needs limits such as <0.5"),
        ("2", "--exposure n", "--exposure needs --likelihood poisson or negative-binomial"),
        ("2", "--likelihood binomial", "give --trials COLUMN"),
        ("2", "--likelihood poisson --transform log", "leave out --transform"),
        ("7", "--likelihood binomial --trials n", "more successes than trials in rows 3"),
        ("-2", "--likelihood poisson", "cannot be negative, and y is in rows 3"),
    ],
)
def test_a_slip_is_named(tmp_path, second, flags, words):
    with pytest.raises(ValueError, match=words):
        data_of(tmp_path, f"x,y,n\n1,1,5\n2,{second},5\n3,4,6\n4,0,5\n", *flags.split())


@pytest.mark.filterwarnings(ARVIZ_DEPRECATION)
def test_counts_are_fitted_and_then_scored_with_their_exposures(tmp_path, capsys):
    rng, x = np.random.default_rng(0), np.sort(np.random.default_rng(1).uniform(0, 10, 25))
    table = pd.DataFrame({"x": x, "years": rng.integers(1, 5, 25)})
    table["cases"] = rng.poisson(table.years * np.exp(1 + np.sin(x)))
    table.to_csv(path := tmp_path / "cases.csv", index=False)
    flags = "--x x --y cases --likelihood poisson --exposure years --method map --draws 20"
    assert main(["fit", str(path), "--out", str(tmp_path / "run"), *flags.split()]) == 0
    ours = fit(bg.GP(table[["x"]], table.cases, likelihood=bg.Poisson(table.years)), "map", draws=5)
    expected = bg.predict(ours, table, y=table.cases, row_data={"exposure": table.years})
    fitted = pd.read_csv(tmp_path / "run/fitted.csv")
    np.testing.assert_allclose(fitted.y_mean, expected.y_mean, rtol=1e-3)
    assert fitted.exposure.tolist() == table.years.tolist()

    capsys.readouterr()
    assert main(["predict", str(tmp_path / "run/trace.nc"), str(path), "--exposure", "years"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(printed.log_density, expected.log_density, atol=1e-3)
    assert main(["predict", str(tmp_path / "run/trace.nc"), str(path)]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).equals(printed)
    table.drop(columns="years").to_csv(path, index=False)
    assert main(["predict", str(tmp_path / "run/trace.nc"), str(path)]) == 0
    output = capsys.readouterr()
    assert "give a file with the column 'years'" in output.err and "log_density" not in output.out


def test_two_words_in_y_point_to_the_likelihood(tmp_path):
    with pytest.raises(ValueError, match="'no', 'yes': give --likelihood bernoulli"):
        data_of(tmp_path, "x,y\n1,no\n2,yes\n3,no\n")


def test_advice_names_the_flag():
    assert (
        in_flags("Use likelihood=bg.NegativeBinomial().") == "Use --likelihood negative-binomial."
    )


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        ("mid low high low", ["--classes", "low", "mid", "high"], [1, 0, 2, 0]),
        ("2 1 5 1", [], [2, 1, 5, 1]),
        ("2 1 3 1", ["--classes", "3", "2", "1"], [1, 2, 0, 2]),
    ],
)
def test_ratings_are_read_in_their_order(tmp_path, cells, flags, expected):
    text = "x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(cells.split()))
    assert data_of(tmp_path, text, "--likelihood", "ordinal", *flags).y.tolist() == expected


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "give --likelihood ordinal, with --classes"),
        (["--likelihood", "ordinal"], "is unknown: give --classes"),
        (["--likelihood", "ordinal", "--classes", "low", "high"], "is not among --classes"),
    ],
)
def test_words_need_their_order(tmp_path, flags, words):
    with pytest.raises(ValueError) as raised:
        data_of(tmp_path, "x,y\n1,low\n2,mid\n3,high\n", *flags)
    assert words in in_flags(str(raised.value))


def test_slopes_and_their_sign_come_from_flags(tmp_path):
    (path := tmp_path / "runs.csv").write_text("x,y,dy\n0,0,1\n1,0.8,\n2,1.1,0.2\n3,1.2,0.1\n")
    flags = ["--x", "x", "--y", "y", "--slope", "x", "dy", "--increasing", "x", "--kernel", "SE()"]
    model = model_of(command_parser().parse_args(["fit", str(path), "--out", "-", *flags]))
    slopes = {"x": [1, np.nan, 0.2, 0.1]}
    expected = bg.GP({"x": range(4)}, [0, 0.8, 1.1, 1.2], bg.SE(), slopes=slopes, increasing="x")
    assert str(model) == str(expected)
    words = ["fit", str(path), "--out", "-", *flags, "--noise", "0"]
    assert str(model_of(command_parser().parse_args(words))).count("fixed at 0") == 2
