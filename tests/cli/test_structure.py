"""The command on groups, several outputs and the newer kernels."""

import io

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesgp as bg
from bayesgp.cli import main
from bayesgp.cli.flags import command_parser
from bayesgp.cli.kernel_text import parse_kernel
from bayesgp.cli.models import model_of
from bayesgp.cli.wording import in_flags
from tests.helpers import ARVIZ_DEPRECATION, fit, problem

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"t": np.arange(20.0), "site": ["north", "south"] * 10, "sd": 0.05, "se": 2.0})
TABLE["a"] = np.sin(TABLE.t / 3) + rng.normal(0, 0.1, 20)
TABLE["b"] = (100 - 30 * np.sin(TABLE.t / 3) + rng.normal(0, 3, 20)).where(TABLE.t % 7 > 1)


@pytest.fixture
def path(tmp_path):
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    return str(tmp_path / "data.csv")


@pytest.mark.parametrize(
    "kernel",
    [
        bg.Coregion("site", rank=1, scale={"north": 2}) * bg.Oscillator(period=3, quality=2),
        bg.ChangePoint(bg.SE(), bg.Constant(), on="t", location=("1890", "1910"), width=30),
        (bg.SE() + bg.RQ()).warped() * bg.Matern32(on=["lon", "lat"], sphere=True),
        bg.Periodic(period=pm.Normal.dist(9.64, 0.12)),
    ],
    ids=repr,
)
def test_a_kernel_reads_back_from_its_text(kernel):
    assert repr(parse_kernel(repr(kernel))) == repr(kernel)


@pytest.mark.parametrize(
    ("flags", "build"),
    [
        (
            "--x t site --y a --mean linear --noise-by site --noise-sd sd",
            lambda t: bg.GP(
                t[["t", "site"]], t.a, mean="linear", noise=bg.GroupNoise("site", error_bars=t.sd)
            ),
        ),
        (
            "--x t --y a --y b --noise-sd sd --noise-sd se --extra-noise",
            lambda t: bg.GP(t.t, t[["a", "b"]], noise=bg.KnownNoise(t[["sd", "se"]], extra=None)),
        ),
        (
            "--x t --y a --y b --kernel Coregion('output',rank=1)*SE()",
            lambda t: bg.GP(t.t, t[["a", "b"]], bg.Coregion("output", rank=1) * bg.SE()),
        ),
    ],
)
def test_the_flags_build_the_librarys_model(path, flags, build):
    options = command_parser().parse_args(["fit", path, "--out", "-", *flags.split()])
    assert str(model_of(options)) == str(build(TABLE))


@pytest.mark.filterwarnings(ARVIZ_DEPRECATION)
def test_several_outputs_are_fitted_predicted_and_scored(path, tmp_path, capsys):
    flags = f"--x t --y a --y b --method map --draws 20 --out {tmp_path}".split()
    assert main(["fit", path, *flags]) == 0
    assert "product_coregion_correlation[a, b]" in capsys.readouterr().out
    trace = str(tmp_path / "trace.nc")
    assert main(["predict", trace, path]) == 0
    out, err = capsys.readouterr()
    printed, expected = pd.read_csv(io.StringIO(out)), bg.predict(bg.load(trace), TABLE.t)
    assert printed.output.tolist() == ["a"] * 20 + ["b"] * 20
    np.testing.assert_allclose(printed.f_mean, expected.f_mean)
    assert "20 rows that have 'a'" in err and "14 rows that have 'b'" in err


def test_a_table_of_group_effects_needs_only_the_groups(tmp_path, capsys):
    idata = fit(bg.GP(TABLE[["t", "site"]], TABLE.a, bg.Group() + bg.SE()), "map")
    bg.save(idata, trace := str(tmp_path / "trace.nc"))
    (sites := tmp_path / "sites.csv").write_text("site\nsouth\nnorth\n", encoding="utf-8")
    assert main(["predict", trace, str(sites), "--component", "group"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    expected = bg.predict(idata, {"site": ["south", "north"]}, component="group")
    np.testing.assert_allclose(printed.f_mean, expected.f_mean)


def test_advice_names_the_flag():
    assert in_flags("with noise=bg.GroupNoise('site', error_bars=sd)") == "with --noise-by 'site'"


@pytest.mark.parametrize("slip", ["NORTH", "north.", "\uff4eorth"])
def test_levels_that_are_spelt_almost_alike_draw_a_warning(slip, path):
    TABLE.assign(site=[slip, *TABLE.site[1:]]).to_csv(path, index=False)
    flags = ["fit", path, "--x", "t", "site", "--y", "a", "--mean", "linear", "--out", "run"]
    with pytest.warns(bg.FitWarning, match=f"{slip!r}, 'north' count as different levels"):
        model_of(command_parser().parse_args(flags))


def test_one_output_may_have_limits_whatever_the_outputs_are_called(path):
    TABLE.assign(NO=["<0.5", *TABLE.a[1:]], SO2=TABLE.b).to_csv(path, index=False)
    flags = ["fit", path, "--x", "t", "--y", "NO", "--y", "SO2", "--out", "run"]
    data = problem(model_of(command_parser().parse_args(flags))).likelihood.data
    assert data.y[data.row_data["is_below"] == 1].tolist() == [0.5]
