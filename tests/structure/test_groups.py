import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from tests import reference
from tests.helpers import fit

SHARED = bg.Matern52(on="t", amplitude=1, lengthscale=3)
KERNEL = SHARED + bg.Group(on="site") * bg.Matern52(on="t", amplitude=0.5, lengthscale=1)


def covariance(table):
    t, site = table.t.to_numpy(), table.site.to_numpy(dtype=str)
    own = (site[:, None] == site) * reference.matern52(t, t, 0.5, 1)
    return reference.matern52(t, t, 1, 3) + own


@pytest.mark.filterwarnings("ignore:the fit has not seen")
@pytest.mark.parametrize(
    ("levels", "dtype"), [("abcde", "str"), ("edcba", "category"), ([7, 3, 5, 1, 9], "int64")]
)
def test_old_and_unseen_levels_match_the_textbook_after_a_file(base, levels, dtype, tmp_path):
    levels = list(levels)
    table = pd.DataFrame({"site": pd.Series((levels[:3] * 7)[:20], dtype=dtype), "t": base[0]})
    bg.save(fit(bg.GP(table, base[1], KERNEL, mean=0, noise=0.1)), tmp_path / "trace.nc")
    idata = bg.load(tmp_path / "trace.nc")
    new = pd.DataFrame({"t": 4.0, "site": [levels[k] for k in (4, 2, 3, 0, 4)]})
    mean, cov = reference.conditional(covariance(pd.concat([table, new])), 0.01, base[1])
    found = bg.predict(idata, new)
    np.testing.assert_allclose([found.f_mean, found.f_sd**2], [mean, np.diag(cov)])
    assert found.site.values.tolist() == list(map(str, new.site))

    own = bg.predict(idata, new[:1], component="product")
    assert (own.f_mean.item(), own.f_sd.item()) == pytest.approx((0, 0.5))
    [f] = bg.sample_functions(idata, new, draws=4000, random_seed=0).predictions.f.values
    sd = np.sqrt(np.diag(cov))
    assert np.abs((np.cov(f.T) - cov) / np.outer(sd, sd)).max() < 4.5 * np.sqrt(2 / 4000)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda X, y: bg.GP(X, y), "column 'site' holds text such as 'a', and no Group uses it"),
        (lambda X, y: bg.GP(X, y, bg.Group() + bg.SE(on="site")), "has levels and no distances"),
        (lambda X, y: bg.GP(X.assign(team="x"), y, bg.Group()), "choose from 'site', 'team'"),
    ],
)
def test_text_is_never_dropped_or_measured(base, build, words):
    with pytest.raises((TypeError, ValueError), match=words):
        build(pd.DataFrame({"t": base[0], "site": ["a", "b"] * 10}), base[1])


def test_a_noisy_level_is_named():
    rng, site = np.random.default_rng(0), np.repeat(list("abcdefgh"), 15)
    y = rng.normal(0, np.where(site == "c", 5, 1))
    found = bg.check(fit(bg.GP({"site": site}, y, bg.Group()), "map")).findings["changing_noise"]
    assert not found.ok and "as large where 'site' is 'c' as" in found.message


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        (2**60 + np.array([1, 2]), 2**60 + np.array([1, 2])),
        ([1, 2], pd.Categorical([1, 2])),
    ],
)
def test_numbers_that_only_a_group_uses_are_levels(base, trained, asked):
    def prediction(sites, new):
        model = bg.GP(
            {"t": base[0], "site": np.tile(sites, 10)}, base[1], KERNEL, mean="linear", noise=0.1
        )
        return bg.predict(fit(model), {"t": [1, 1], "site": new})

    found, expected = prediction(trained, asked), prediction(["a", "b"], ["a", "b"])
    np.testing.assert_allclose([found.f_mean, found.f_sd], [expected.f_mean, expected.f_sd])
    with pytest.warns(bg.FitWarning, match="has not seen '99' in column 'site'"):
        far = prediction(trained, [99, 99])
    assert abs(far.f_mean[0]) < 2
