"""A likelihood as users write it: one expression for log p(y | f), and optional companions."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import is_user_defined, replaced
from bayesgp.data.classes import ClassSchema
from bayesgp.data.schema import Data, Schema
from bayesgp.likelihoods.base import Reported
from bayesgp.likelihoods.ep.tilted import Tilted
from bayesgp.likelihoods.transforms import Link
from bayesgp.parameters.default_priors import DefaultPrior
from bayesgp.parameters.priors import describe_call
from bayesgp.parameters.signature import REQUIRED, check_arguments, further_arguments
from bayesgp.parameters.support import POSITIVE, Support
from bayesgp.runtime.memory import SharesPrograms

#: Names that a trace, or a method's other arguments, already use.
_RESERVED = ("X", "y", "f", "rng", "row", "column", "chain", "weights", "mean_weights", "noise_sd")
#: What follows from one `log_density`, and so is not handed down to a subclass that has another.
_COMPANIONS = ("log_cdf", "draw", "moments_of_y", "exact_tilted", "may_floor_sites")


class Likelihood(SharesPrograms):
    """How y depends on f, where that is not by added noise. Give one to a model as `likelihood=`.

    Subclass this, set `discrete`, and define `log_density(self, y, f, ...)` in PyTensor. It should
    be concave in f. Its further arguments are hyperparameters: give each to the constructor, as a
    number or as a prior. Those that `row_data` lists are arrays instead, with a value for each row.

    Three more methods are optional, and each may take any of the same further arguments.
    `log_cdf` gives intervals for y and the residual checks, `draw` gives simulated data, and
    `inverse_link` gives `mu_*` in predictions.

    Attributes
    ----------
    discrete : bool
        Whether y is a whole number, so that `log_density` is the log of a probability.
    row_data : tuple of str
        The arguments that hold data. `predict` takes those of new rows as `row_data={...}`.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> class Waiting(bg.Likelihood):
    ...     discrete = False
    ...     def log_density(self, y, f):
    ...         return -f - y * pt.exp(-f)
    >>> model = bg.GP(x, np.exp(y), likelihood=Waiting())
    """

    discrete: ClassVar[bool]
    row_data: ClassVar[tuple[str, ...]] = ()

    #: The rest is what our own likelihoods know besides. None of it is needed.
    default_priors: ClassVar[Mapping[str, DefaultPrior]] = {}
    may_floor_sites: ClassVar[bool] = False
    has_mass_at_zero: ClassVar[bool] = False
    #: What reads y, if it holds classes; and, once it is known, the number that stands for each.
    class_schema: ClassVar[type[ClassSchema] | None] = None
    possible_y: tuple[int, ...] = ()
    #: No y lies below this.
    lowest_y: ClassVar[float] = -np.inf
    #: What `inverse_link` of f is called, with a place for the name of y.
    mu_in_words: ClassVar[str] = "{}"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "log_density" in vars(cls) and is_user_defined(cls):
            for name in set(_COMPANIONS) - set(vars(cls)):
                setattr(cls, name, vars(Likelihood)[name])
        elif "inverse_link" in vars(cls) and is_user_defined(cls) and cls.may_floor_sites:
            raise TypeError(
                f"{cls.__name__}.inverse_link only describes f, and would not change the fit: "
                "for another link, write log_density too"
            )

    def __init__(self, **arguments: Any) -> None:
        cls, title = type(self), type(self).__name__
        if not self.defines("log_density"):
            raise TypeError(f"{title} must define log_density(self, y, f)")
        if not isinstance(getattr(cls, "discrete", None), bool):
            raise TypeError(f"{title} must set discrete = True, if y is a whole number, or False")
        wanted = further_arguments(self.log_density, skip=2)
        if isinstance(cls.row_data, str) or not set(cls.row_data) <= set(wanted):
            raise TypeError(
                f"{title}.row_data must be a tuple of some of log_density's further arguments, "
                f"which are: {listing(wanted) or 'none'}"
            )
        by_row = {name: arguments.pop(name, None) for name in cls.row_data}
        for name, values in by_row.items():
            if isinstance(values, pt.TensorVariable) or (
                values is None and wanted[name] is REQUIRED
            ):
                raise TypeError(
                    f"{title} needs {name} as an array, a number or a column's name, not {values!r}"
                )
        wanted |= dict.fromkeys([*by_row, *filter(self.default_prior, [*wanted, *arguments])])
        vars(self).update(by_row | check_arguments(cls, wanted, arguments, _RESERVED))

    def log_density(self, y: Tensor, f: Tensor, *args: Any, **arguments: Any) -> Tensor:
        """log p(y | f), entry by entry. All the arguments are tensors that broadcast together.

        Include every constant, so that `compare` can rank this likelihood against others.
        """
        raise NotImplementedError

    def log_cdf(self, y: Tensor, f: Tensor, *args: Any, **arguments: Any) -> Tensor:
        """The log probability of a value at or below y, entry by entry, in PyTensor."""
        raise NotImplementedError

    def inverse_link(self, f: Tensor) -> Tensor:
        """What f stands for in y's own terms, such as a mean or a median. It must rise with f."""
        raise NotImplementedError

    def draw(self, f: Array, rng: np.random.Generator, *args: Any, **arguments: Any) -> Array:
        """One y for each entry of f, in NumPy. The further arguments are arrays of f's shape."""
        raise NotImplementedError

    def defines(self, method: str) -> bool:
        """Whether a subclass has written this method."""
        return getattr(type(self), method) is not getattr(Likelihood, method)

    def without(self, names: Iterator[str] | tuple[str, ...]) -> Self:
        """A copy that has forgotten what it was given for these arguments."""
        return replaced(self, **dict.fromkeys(names))

    def default_prior(self, name: str) -> DefaultPrior | None:
        """That of one of our own hyperparameters."""
        return self.default_priors.get(name)

    def support_of(self, name: str) -> Support | None:
        """The values that a hyperparameter can take; None for those of its prior."""
        return POSITIVE if self.default_prior(name) else None

    def adapted_to(self, data: Data, given: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        """This likelihood and its `given` hyperparameters, with whatever the data decide."""
        return self, given

    def reported(self, **arguments: Array) -> Reported:
        """What users want to read beside the hyperparameters, from draws of those."""
        return {}

    def f_in_words(self, schema: Schema) -> str:
        """What to call f, if there is no `inverse_link`."""
        return "f"

    @property
    def has_known_moments(self) -> bool:
        """Whether y's mean and variance can be found."""
        return self.defines("moments_of_y")

    def known_link(self) -> Link | None:
        """`inverse_link`, as a link whose name and moments are known."""
        return None

    def moments_of_y(self, mu: Array, variance: Array, **arguments: Array) -> tuple[Array, Array]:
        """The mean and variance of y, given those of `inverse_link` of f."""
        raise NotImplementedError

    def exact_tilted(self, y: Array, mean: Array, variance: Array) -> Tilted | None:
        """The tilted distributions, if they have a closed form."""
        return None

    def rough_f(self, y: Array, **row_data: Array) -> tuple[Array, Array] | None:
        """A mean and a variance of f at each row, from little but that row's y."""
        return None

    def y_as_mu(self, y: Array, **row_data: Array) -> Array:
        """y on the scale of `inverse_link`, for plots."""
        return y

    def impossible_rows(self, y: Array, **row_data: Array) -> Iterator[tuple[Array, str]]:
        """Each kind of bad row, as a mask and a message with a place for them. NaN is not bad."""
        if self.discrete:
            yield y % 1 > 0, "y must be a whole number, and is not in rows {}"

    def __repr__(self) -> str:
        # An array is shown as a variable of its own name.
        given = {name: own for name in self.row_data if (own := getattr(self, name)) is not None}
        shown = [f"{k}={repr(v) if isinstance(v, str) else k}" for k, v in given.items()]
        start, _, rest = describe_call(self.without(self.row_data)).partition("(")
        shown += [rest[:-1]] if rest != ")" else []
        return f"{start}({', '.join(shown)})"
