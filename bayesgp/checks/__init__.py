"""Whether to trust a fit, and what to try if not. `docs/checks.md` describes each check."""

import xarray as xr

from bayesgp.base.arguments import Seed
from bayesgp.checks.examination import Examination
from bayesgp.checks.findings import Report
from bayesgp.checks.many import check_each
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.many import Many


@standard_settings
def check(
    idata: xr.DataTree,
    *,
    horizon: int | None = None,
    random_seed: Seed = 0,
    cores: int | None = None,
) -> Report:
    """Check the sampler, the model's fit to the data, and the priors.

    The checks cover predictions within the data's range. Give a `horizon` to test forecasts of
    that many steps too, which refits the model five times.

    `cores` is the number of threads, as in `fit`. The findings do not depend on it.

    Returns
    -------
    Report
        It prints as a table. `.ok` is false if any check fails, and `.findings` maps each name to
        an object with `.ok` and `.message`. On data that the model could have made, `.ok` is
        false less than one time in ten. Many series get a finding each, the worst first, and
        `.reports` has each one's own report.

    Examples
    --------
    >>> line = bg.fit(bg.LinearModel(x, y), random_seed=1, progressbar=False)
    >>> bg.check(line).findings["leftover_structure"].ok
    False
    """
    if many := Many.of(idata):
        return check_each(many, horizon, random_seed, cores)
    return Examination(idata, random_seed, cores, horizon).report
