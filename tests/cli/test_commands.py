import errno
import io
import os
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli import commands, main
from bayesgp.cli.kernel_text import parse_kernel
from tests.helpers import fit

ROOT = Path(__file__).parents[2]
CO2 = ROOT / "examples" / "data" / "co2_monthly.csv"
FIT = "fit data.csv --x date --y co2 --method map --seed 1 --out run"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.read_csv(CO2)[100:160].to_csv("data.csv", index=False)

    def run(command, *more):
        status = main([*command.split(), *map(str, more)])
        return status, *capsys.readouterr()

    return run


def test_fit_then_predict_gives_the_librarys_numbers(run):
    status, out, _ = run(FIT, "--kernel", "SE() + Periodic(period=365.25) * SE() + RQ()")
    assert status == 0 and "product_periodic_lengthscale" in out
    idata, fitted = bg.load("run/trace.nc"), pd.read_csv("run/fitted.csv")
    np.testing.assert_allclose(fitted.f_mean, bg.predict(idata).f_mean)
    assert fitted[["date", "co2"]].equals(pd.read_csv("data.csv"))
    assert Path("run/fit.png").read_bytes().startswith(b"\x89PNG")

    expected = bg.predict(idata, pd.to_datetime(["1972-01-01", "1972-01-11"]), ci_prob=0.5)
    Path("new.csv").write_text("note,Date\na,1972-01-01\nb,1972-01-11\n")
    for where in ["new.csv", "--grid 1972-01-01 1972-01-11 2"]:
        status, out, err = run(f"predict run/trace.nc {where} --ci-prob 0.5")
        table = pd.read_csv(io.StringIO(out))
        assert (status, err, table.date.tolist()) == (0, "", ["1972-01-01", "1972-01-11"])
        np.testing.assert_allclose(table.y_upper, expected.y_upper)

    Path("new.csv").write_text("date\nNA\n1972-01-11\n")
    _, out, err = run("predict run/trace.nc new.csv")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out)).f_mean, [np.nan, expected.f_mean[1]])
    assert "warning: left out 1 of 2 rows for missing values: 2" in err


def test_a_model_file_builds_the_model(run):
    status, *_ = run(
        "fit data.csv --method map --seed 1 --out run --model", ROOT / "models" / "mauna_loa.py"
    )
    assert status == 0 and "season_amplitude" in bg.load("run/trace.nc").posterior


def test_a_solver_can_be_forced(run):
    status, _, err = run(FIT, "--solver", "state_space", "--kernel", "RQ()")
    assert status == 2 and "RQ has no state-space form" in err


def test_earlier_results_need_force(run):
    run(FIT)
    before = Path("run/trace.nc").read_bytes()
    status, _, err = run(FIT, "--kernel", "SE()")
    assert status == 2 and "--force" in err and Path("run/trace.nc").read_bytes() == before
    assert run(FIT, "--kernel", "SE()", "--force")[0] == 0
    assert "GP(SE()" in bg.load("run/trace.nc").attrs["priors"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --x a --y b --out run", "absent.csv: No such file"),
        ("fit data.csv --x time --y co2 --out run", "no column 'time'; the file has 'date', 'co2'"),
        ("fit data.csv --x date --out run", "--x and --y"),
        ("fit data.csv --x co2 --y date --out run", "y must hold numbers"),
        ("fit data.csv --x date --y co2", "--out"),
        ("fit data.csv --x date --y co2 --out data.csv/run", "cannot write in the folder"),
        ("fit data.csv --model data.csv --out run", "data.csv raised SyntaxError"),
        ("fit data.csv --x date --y co2 --header top --out run", "a row's number or none"),
        ("predict data.csv data.csv", "not a bayesgp trace"),
        ("", "required"),
    ],
)
def test_errors_are_one_line(run, command, message):
    status, out, err = run(command)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_kernel_text_builds_what_python_would():
    text = "(SE(lengthscale={'a': 2}) + RQ(alpha=Gamma(2, 4))).named('k') * Features(Polynomial(2))"
    assert repr(parse_kernel(text)) == (
        "(SE(lengthscale={'a': 2}) + RQ(alpha=Gamma(2, 4))).named('k') * "
        "Features(basis=Polynomial(degree=2))"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('made', 'w')", "open is not one of"),
        ("SE().__class__", "not allowed"),
        ("SE(lengthscale=9**9**9)", "not allowed"),
        ("'a' * 10", "join kernels"),
        ("SE", r"write SE\(\)"),
        ("SE(", "cannot be read"),
        ("SE(length=1)", "length"),
        ("3", "must be a kernel"),
        ("+".join(["SE()"] * 100), "limit is 30"),
        ("SE()" + " " * 3000, "limit is 2,000"),
    ],
    ids=lambda text: text[:20],
)
def test_kernel_text_is_never_evaluated(text, message):
    with pytest.raises(ValueError, match=message):
        parse_kernel(text)


def test_check_and_compare(run):
    _, out, _ = run(FIT, "--kernel", "SE(lengthscale=5000)")
    assert "fails leftover_structure" in out and "<img" in (
        page := Path("run/report.html").read_text()
    )
    assert "to --kernel" in page and "bg." not in page + out
    status, out, _ = run("check run/trace.nc")
    assert status == 1 and re.search(r"period of\s+36\d", out) and "bg." not in out

    table = pd.read_csv("data.csv", parse_dates=["date"])
    kernel = bg.Matern32() + bg.Periodic(period=365.25)
    bg.save(fit(bg.GP(table.date, table.co2, kernel), "map"), "cycle.nc")
    assert run("check cycle.nc")[0] == 0
    status, out, err = run("compare run/trace.nc cycle.nc")
    assert status == 0 and out.index("cycle.nc") < out.index("run/trace.nc")
    assert "'run/trace.nc' is optimistic" in err
    assert run("compare cycle.nc")[0] == 2


@pytest.mark.filterwarnings("ignore:the fit has not seen")
def test_groups_error_bars_components_and_slopes(run):
    t, sites = np.linspace(0, 5, 24), ["007", "=A1", "7"] * 8
    y = np.sin(t) + np.tile([0, 1, -1], 8) + 0.1 * np.random.default_rng(0).normal(size=24)
    pd.DataFrame({"t": t, "site": sites, "y": y, "sd": 0.1}).to_csv("data.csv", index=False)
    command = "fit data.csv --x t site --y y --noise-sd sd --method map --seed 1 --out run"
    assert "column 'site', row 3: '=A1' is not a number" in run(command)[2]
    assert run(command, "--extra-noise", "--kernel", "SE() + Group(on='site')")[0] == 0
    assert pd.read_csv("run/fitted.csv").site.tolist()[:3] == ["007", "'=A1", "7"]

    Path("new.csv").write_text("site,t,sd\n007,1,0.5\n7,1,0.5\n8,2,0.5\n")
    idata, new = bg.load("run/trace.nc"), {"t": [1, 1, 2], "site": ["007", "7", "8"]}
    for flags, options in [
        ("", {}),
        ("--noise-sd sd", {"noise_sd": 0.5}),
        ("--component group --component mean", {"component": ["group", "mean"]}),
        ("--derivative", {"derivative": "t"}),
    ]:
        _, out, err = run(f"predict run/trace.nc new.csv {flags}")
        expected = bg.predict(idata, new, **options).reset_coords(drop=True).to_dataframe()
        found = pd.read_csv(io.StringIO(out)).filter(regex="^[fy]_")
        np.testing.assert_allclose(found, expected)
        assert "has not seen '8' in column 'site'" in err


@pytest.mark.parametrize(("name", "variable"), [("student-t", "df"), ("varying", "variation")])
def test_noise_models_by_name(run, name, variable):
    status, out, _ = run(FIT, "--noise", name)
    assert status == 0 and f"noise_{variable}" in bg.load("run/trace.nc").posterior
    assert "noise_weights[" not in out


def test_a_fit_finishes_when_nobody_reads_its_output(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as unread:
        monkeypatch.setattr(sys, "stdout", unread)
        assert main(FIT.split()) == 0
    assert len(list(Path("run").iterdir())) == 5


FIXED = "fit data.csv --kernel SE(lengthscale=400,amplitude=3) --method map --out run --force"


@pytest.fixture
def no_page(monkeypatch):
    """The report's figures take most of a small fit's time."""
    monkeypatch.setattr(commands, "write_page", lambda *given: given[-1].write_text("page"))


def test_quarters_codes_and_a_name_like_a_formula(run, no_page):
    rows = [f"{1990 + k // 4}-{k % 4 + 1},{np.sin(k / 2):.1f}" for k in range(12)]
    Path("data.csv").write_text("\n".join(["+dx,y", *rows, "1993-1,-1E30", "1993-2,--"]))
    assert run(f"{FIXED} --x +dx --y y --date-unit quarter --missing -1e30 --missing=--")[0] == 0
    fitted = pd.read_csv("run/fitted.csv")
    assert len(fitted) == 12 and fitted.iloc[3, 0] == "1990-10-01"
    for where in [
        "run/fitted.csv",
        "--grid 1990Q1 1992Q4 2",
        "--grid 1990-1 1992-4 2 --date-unit quarter",
    ]:
        status, out, err = run(f"predict run/trace.nc {where}")
        assert status == 0 and ("mean absolute error" in err if "csv" in where else not err)
        assert pd.read_csv(io.StringIO(out)).f_mean.iloc[-1] == pytest.approx(fitted.f_mean[11])
    assert "a quarter or a month" in run("predict run/trace.nc --grid 1990-1 1992-4 2")[2]
    assert "error: --ci-prob must" in run("predict run/trace.nc run/fitted.csv --ci-prob 2")[2]


def test_a_failed_plot_leaves_nothing_stale(run, monkeypatch):
    Path("run").mkdir()
    for name in ["trace.nc", "fitted.csv", "fit.png", "report.html"]:
        Path("run", name).write_text("earlier")
    monkeypatch.setattr(bg, "plot_fit", Mock(side_effect=RuntimeError("no font")))
    status, _, err = run(FIXED, "--x", "date", "--y", "co2")
    assert (status, err.count("bayesgp:")) == (2, 1) and "no font" in err and "trace.nc" in err
    assert sorted(path.name for path in Path("run").iterdir()) == ["fitted.csv", "trace.nc"]
    assert len(pd.read_csv("run/fitted.csv")) == bg.load("run/trace.nc").observed_data.y.size


def test_a_fit_that_cannot_be_saved_in_its_folder_is_saved_elsewhere(run, monkeypatch):
    def save(idata, path, real=bg.save):
        if path.parent.name == "run":
            raise OSError(errno.ENOSPC, "No space left on device")
        real(idata, path)

    monkeypatch.setattr(bg, "save", save)
    monkeypatch.setattr(bg, "fit", fitter := Mock(wraps=bg.fit))
    status, _, err = run(f"{FIXED} --x date --y co2 --draws 7 --cores 1")
    assert (status, err.count("bayesgp:")) == (2, 1) and "No space left" in err
    assert bg.load(err.split("saved as ")[1].strip()).observed_data.y.size == 60
    assert fitter.call_args.kwargs.items() >= {"draws": 7, "cores": 1}.items()

    monkeypatch.setattr(bg, "save", Mock(side_effect=OSError("full")))
    assert "the fit is lost" in run(FIXED, "--x", "date", "--y", "co2")[2]


def test_output_is_utf8_whatever_the_locale(run, monkeypatch):
    bg.save(fit(bg.GP(pd.DataFrame({"CO₂ °C": [1.0, 2, 3]}), [1, 2, 2], bg.SE(), noise=1)), "t.nc")
    for name, arguments in [("stdout", "--grid 1 2 2"), ("stderr", "data.csv")]:
        monkeypatch.setattr(sys, name, stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        main(["predict", "t.nc", *arguments.split()])
        stream.flush()
        assert "CO₂ °C" in stream.buffer.getvalue().decode()
