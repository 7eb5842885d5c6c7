"""The folder of results holds one run's files, whatever else happens to the command."""

import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.base.storable import known_classes
from bayesgp.cli import commands, main
from tests.helpers import fit


@pytest.fixture
def run(tmp_path, base):
    sites = ["a\x1b[2J", "b"] * 10
    pd.DataFrame({"x": base[0], "y": base[1], "site": sites}).to_csv(tmp_path / "data.csv")

    def run(command, *flags):
        shared = ["--x=x", "--y=y", "--method=map", "--kernel=SE()", f"--out={tmp_path}/out"]
        return main([command, str(tmp_path / "data.csv"), *shared, *flags])

    return run


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_another_commands_results_are_replaced_whole(run, tmp_path):
    assert run("fit") == run("forecast", "--horizon=2", "--force") == 0
    assert names_in(tmp_path / "out") == ["forecast.csv", "forecast.png", "report.html", "trace.nc"]


def test_a_second_command_is_refused_while_the_first_runs(run, monkeypatch, capsys):
    statuses = []
    monkeypatch.setattr(commands, "_report", lambda *_: statuses.append(run("fit", "--force")))
    assert run("fit") == 0 and statuses == [2]
    assert "another command is writing in" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot catch a request to end")
def test_a_request_to_end_leaves_the_trace_and_no_empty_file(run, tmp_path, monkeypatch):
    assert run("fit") == 0
    monkeypatch.setattr(commands, "write_page", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    assert run("fit", "--force") == 130
    assert names_in(tmp_path / "out") == ["effects.csv", "fit.png", "fitted.csv", "trace.nc"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_a_trace_that_is_saved_elsewhere_is_private(run, tmp_path, monkeypatch):
    (tmp_path / "out/trace.nc").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert run("fit", "--force") == 2
    [spare] = tmp_path.glob("bayesgp-trace-*.nc")
    assert spare.stat().st_mode & 0o777 == 0o600 and bg.load(spare).observed_data.y.size == 20


def test_control_codes_are_spelt_out(run, capsys):
    assert run("fit", "--x=site", "--noise-by=site") == 0
    printed = "".join(capsys.readouterr())
    assert r"a\x1b[2J" in printed and "\x1b[2J" not in printed


def test_a_huge_request_is_refused_before_a_model_is_chosen(run, monkeypatch, capsys):
    monkeypatch.setattr(bg, "auto_gp", None)
    for flag in "--draws", "--horizon":
        assert run("forecast", "--kernel=auto", "--horizon=2", f"{flag}=1000000000") == 2
        assert f"{flag} must be at most" in capsys.readouterr().err


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_ctrl_c_during_the_imports_is_an_interruption():
    done = python(
        "import runpy, signal, sys\n"
        "sys.addaudithook(lambda event, arguments: event == 'import' and arguments[0] == 'numpy'"
        " and signal.raise_signal(signal.SIGINT))\n"
        "sys.argv[1:] = 'check', 'fit.nc'\n"
        "runpy.run_module('bayesgp', run_name='__main__')"
    )
    assert (done.returncode, done.stderr) == (130, "bayesgp: error: interrupted\n")


def test_reading_a_trace_needs_no_other_import():
    for name in bg.__all__:
        getattr(bg, name)
    ours = {each.__name__ for each in known_classes() if each.__module__.startswith("bayesgp.")}
    done = python(
        "from bayesgp.trace.description import known_classes\n"
        "print(*(each.__name__ for each in known_classes()))"
    )
    assert ours - set(done.stdout.split()) == {"MomentGraphs"}  # which no trace holds


def test_a_name_in_another_script_gets_a_font_that_has_it(base):
    """Matplotlib's own font lacks this letter, and one that it ships for mathematics has it."""
    table = {"の": base[0], "site": np.tile(["の", "b"], 10)}
    idata = fit(bg.GP(table, base[1], mean=bg.Levels("site")), "map")
    for plot in bg.plot_fit, bg.plot_components:
        with warnings.catch_warnings(action="error", category=UserWarning):
            plot(idata).draw_without_rendering()
