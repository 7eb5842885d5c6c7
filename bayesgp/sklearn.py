"""The GP as scikit-learn estimators. They need the extra: `pip install "bayesgp[sklearn]"`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayesgp.base.arguments import check_count, check_flag
from bayesgp.base.arrays import Array, extents
from bayesgp.base.errors import listing, warn
from bayesgp.base.storable import replaced
from bayesgp.data.containers import as_floats, as_table, is_several, unwrap
from bayesgp.data.outputs import OutputSchema
from bayesgp.data.schema import Data, Schema
from bayesgp.data.units import AnyUnit
from bayesgp.fitting.fit import fit
from bayesgp.kernels.matern import Matern52
from bayesgp.kernels.stationary import Stationary
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.standard import Bernoulli
from bayesgp.model.gp import GP
from bayesgp.prediction.columns import Question
from bayesgp.prediction.draws import sample_functions
from bayesgp.prediction.moments import interval_mass, summaries
from bayesgp.prediction.new_rows import read_rows
from bayesgp.process.quantity import quantity_of
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.description import structure_of
from bayesgp.trace.posterior import Posterior

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import assert_all_finite, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError('bayesgp.sklearn needs scikit-learn: install "bayesgp[sklearn]"') from error

__all__ = ["BayesGPClassifier", "BayesGPRegressor"]


class _Estimator(BaseEstimator):
    """What the regressor and the classifier share."""

    real_values = increasing = decreasing = None  # for an estimator that was pickled without any

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "idata_")

    def _start_fit(self, X: Any, y: Any) -> None:
        """Forget any earlier fit first, so that a failure cannot leave it beside new columns."""
        for name in ("idata_", "classes_"):
            self.__dict__.pop(name, None)
        validate_data(self, _unmasked(X, "X")[0], y, skip_check_array=True)

    def _fit(self, X: Any, y: Any, **observing: Any) -> Self:
        if len(y) == 1:
            raise ValueError("1 sample gives the priors no scale: at least 2 are needed")
        X = _checked(X)
        kernel = _without_constant_columns(self.kernel, self._inputs(X))
        shape = {"mean": self.mean, "mean_scale": self.mean_scale, "solver": self.solver}
        shape |= {name: getattr(self, name) for name in ("real_values", "increasing", "decreasing")}
        self.idata_ = fit(
            GP(X, y, kernel, **shape, **observing),
            self.method,
            draws=self.draws,
            chains=self.chains,
            cores=self.cores,
            random_seed=_seed(self.random_state),
            progressbar=False,
        )
        return self

    def _inputs(self, X: Any) -> Data:
        """X's rows, without any column that the likelihood names as its row data."""
        likelihood = getattr(self, "likelihood", None)
        given = {name: getattr(likelihood, name) for name in getattr(likelihood, "row_data", ())}
        named = {name: column for name, column in given.items() if isinstance(column, str)}
        return Schema.of(X).with_row_columns(named).read(X, complete=True)

    @standard_settings
    def _predicted(self, X: Any, wants_y: bool) -> xr.Dataset:
        X, posterior = self._new_rows(X), Posterior.of(self.idata_)
        question = Question(
            f := quantity_of(posterior.process), interval_mass(None), wants_y=wants_y
        )
        return summaries(
            posterior, read_rows(posterior, f, X, None, {}), question, "auto", self.cores
        )

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = _checked(X)
        validate_data(self, _unmasked(X, "X")[0], reset=False, skip_check_array=True)
        structure_of(self.idata_).process.schema.read(X, complete=True)
        return X


class BayesGPRegressor(RegressorMixin, _Estimator):
    """Gaussian-process regression that averages over its hyperparameters.

    The priors follow the data's scales, so X and y need no standardising. A frame may hold dates,
    and text for a `Group`. Missing values are refused, as elsewhere in scikit-learn, except for
    gaps in a y of several columns.

    Parameters
    ----------
    kernel, mean, mean_scale, noise, likelihood, solver, real_values, increasing, decreasing
        As for `bg.GP`. An exposure or a number of trials must be one number, or the name of a
        column of X. scikit-learn keeps the name `transform` for itself: for logs, use its
        `TransformedTargetRegressor`.
    method, draws, chains, cores
        As for `bg.fit`.
    random_state : int, RandomState or None

    Attributes
    ----------
    idata_ : xarray.DataTree
        The trace, for `bg.check`, `bg.predict` and ArviZ.

    Examples
    --------
    >>> regressor = BayesGPRegressor(bg.SE(), method="map").fit(x[:, None], y)
    >>> mean, sd = regressor.predict([[2.0], [12.0]], return_std=True)
    >>> bool(sd[1] > sd[0])
    True
    """

    likelihood = None  # for a regressor that was pickled without one

    def __init__(
        self,
        kernel: Any = None,
        *,
        mean: Any = "constant",
        mean_scale: float | None = None,
        noise: Any = None,
        likelihood: Any = None,
        solver: str = "auto",
        real_values: Any = None,
        increasing: Any = None,
        decreasing: Any = None,
        method: str = "mcmc",
        draws: int = 1000,
        chains: int = 4,
        cores: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.kernel, self.mean, self.mean_scale = kernel, mean, mean_scale
        self.noise, self.likelihood, self.solver = noise, likelihood, solver
        self.method, self.draws, self.chains, self.cores = method, draws, chains, cores
        self.real_values, self.random_state = real_values, random_state
        self.increasing, self.decreasing = increasing, decreasing

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to X of shape (n, d), and y of shape (n,) or (n, outputs)."""
        self._start_fit(X, y)
        bare, unit = _unmasked(y, "y")
        numbers = check_array(
            bare, ensure_2d=False, dtype=float, input_name="y", ensure_all_finite="allow-nan"
        )
        if numbers.size == len(numbers):  # only several outputs can fill each other's gaps
            assert_all_finite(numbers, input_name="y")
        if isinstance(bare, pd.DataFrame) and bare.shape[1] > 1:  # the outputs keep their names
            numbers = dict(zip(bare, numbers.T, strict=True))
        if isinstance(self.likelihood, Likelihood):
            _refuse_unpredictable(self.likelihood)
        observing = {"noise": self.noise, "likelihood": self.likelihood}
        return self._fit(X, numbers if unit is None else y, **observing)

    def _by_output(self, values: Array) -> Array:
        """Values for the rows of one output after another, with an axis for any outputs."""
        schema = structure_of(self.idata_).process.schema
        if not isinstance(schema, OutputSchema):
            return values
        return np.stack(np.split(values, len(schema.outputs)), axis=1)

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean at X, and with `return_std` the sd of a new observation there.

        That sd includes the noise, unless the fit had error bars, which new rows lack. Under a
        likelihood the mean is that of y, or its median where a few draws dominate the mean.
        """
        found = self._predicted(X, wants_y=True)
        own = found["f_mean"], found.get("y_sd", found["f_sd"])
        if isinstance(self.likelihood, Likelihood):
            own = found["y_mean"].fillna(found["y_median"]), found["y_sd"]
        mean, sd = (self._by_output(values.to_numpy()) for values in own)
        return (mean, sd) if check_flag("return_std", return_std) else mean

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Joint draws of new observations at X, of shape (len(X), n_samples).

        Several outputs add an axis between those two, as they add a last one in `predict`.
        """
        X, count = self._new_rows(X), check_count("n_samples", n_samples)
        drawn = sample_functions(
            self.idata_, X, draws=count, random_seed=_seed(random_state), progressbar=False
        )
        draws = drawn["predictions"].dataset
        return self._by_output(draws.get("y", draws["f"]).to_numpy().reshape(count, -1).T)


class BayesGPClassifier(ClassifierMixin, _Estimator):
    """Gaussian-process classification of two classes, averaged over its hyperparameters.

    X is as for `BayesGPRegressor`. For more classes, wrap it in `OneVsRestClassifier`.

    Parameters
    ----------
    kernel, mean, mean_scale, solver, real_values, increasing, decreasing
        As for `bg.GP`.
    link
        As for `bg.Bernoulli`.
    method, draws, chains, cores
        As for `bg.fit`.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : array
        The two labels, in sorted order.
    idata_ : xarray.DataTree
        The trace, in which y is 1 for the second of those.

    Examples
    --------
    >>> classifier = BayesGPClassifier(method="map").fit(x[:, None], np.where(y > 0, "up", "down"))
    >>> classifier.predict([[1.5], [4.7]]).tolist()
    ['up', 'down']
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        mean: Any = "constant",
        mean_scale: float | None = None,
        link: str = "logit",
        solver: str = "auto",
        real_values: Any = None,
        increasing: Any = None,
        decreasing: Any = None,
        method: str = "mcmc",
        draws: int = 1000,
        chains: int = 4,
        cores: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.kernel, self.mean, self.mean_scale, self.link = kernel, mean, mean_scale, link
        self.solver, self.method, self.draws, self.chains = solver, method, draws, chains
        self.cores, self.real_values, self.random_state = cores, real_values, random_state
        self.increasing, self.decreasing = increasing, decreasing

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to X of shape (n, d) and labels y of shape (n,)."""
        self._start_fit(X, y)
        labels = column_or_1d(_unmasked(y, "y")[0], warn=True)
        labels = check_array(labels, ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) != 2:
            count = f"{len(classes)} class{'es' if len(classes) > 1 else ''}"
            raise ValueError(f"Only binary classification is supported. y has {count}")
        self._fit(X, codes, likelihood=Bernoulli(self.link))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """The posterior probability of each of `classes_`, with shape (len(X), 2)."""
        found = self._predicted(X, wants_y=False)
        second = found["mu_mean"].to_numpy().clip(0, 1)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> Array:
        """The more probable class at each row of X."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]


def _refuse_unpredictable(likelihood: Likelihood) -> None:
    """Raise an error unless X alone gives the mean of a new y, in y's own numbers."""
    title, remedy = type(likelihood).__name__, "use bg.GP and bg.predict"
    if isinstance(likelihood, Bernoulli):
        raise ValueError(f"{title} describes classes: use BayesGPClassifier")
    if not likelihood.has_known_moments:
        raise ValueError(f"the likelihood {title} has no known mean to predict: {remedy}")
    for name in likelihood.row_data:
        if is_several(given := getattr(likelihood, name)) and not isinstance(given, str):
            raise ValueError(
                f"predict(X) could not know the {name} of new rows: give one number or the name "
                f"of a column, or {remedy}"
            )


def _checked(X: Any) -> Any:
    """X keeps its names, dates, text and units, which scikit-learn's own check would lose."""
    bare, unit = _unmasked(X, "X")
    if isinstance(bare, pd.DataFrame):
        return X
    numbers = check_array(bare, dtype=float, input_name="X")
    return numbers if unit is None else X


def _unmasked(values: Any, argument: str) -> tuple[Any, AnyUnit]:
    """The values as scikit-learn knows them, with NaN for a masked one, and then their unit."""
    if sparse.issparse(values):
        return values, None
    if isinstance(values, Mapping):
        return as_table(values, argument).frame, None
    bare, unit = unwrap(values, argument)
    return as_floats(bare) if np.ma.isMaskedArray(bare) else bare, unit


def _without_constant_columns(kernel: Any, data: Data) -> Any:
    """A fold may lack a rare category, and a constant column has no default lengthscale."""
    given, kernel, varies = kernel, kernel or Matern52(), extents(data.X) > 0
    is_plain = isinstance(kernel, Stationary) and kernel.on is None and kernel.lengthscale is None
    if not is_plain or varies.all() or not varies.any():
        return given
    names = np.array(data.schema.names)
    warn(f"the kernel leaves out the constant column(s) {listing(names[~varies])}")
    return replaced(kernel, on=names[varies].tolist())


def _seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))
