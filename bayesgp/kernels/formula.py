"""A kernel's one expression, and the optional forms that let solvers do better than evaluate it.

Nothing is assumed about an expression. A class declares a form by overriding it, and a subclass
that changes the expression loses the forms that were declared for the old one.
"""

from abc import ABC
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import pytensor.tensor as pt

from bayesgp.base.arrays import Tensor
from bayesgp.base.storable import Storable, is_user_defined
from bayesgp.data.schema import Data
from bayesgp.kernels.derivatives import Derivatives
from bayesgp.kernels.state_space_form import StateSpaceForm
from bayesgp.parameters.signature import with_arguments

#: The methods that define a kernel's values.
_EXPRESSIONS = ("covariance", "correlation")


class Spectrum(NamedTuple):
    """A kernel ρ(r) of the distance r in lengthscales, and its Fourier transform (R&W 4.2.1)."""

    #: One for each of the kernel's columns.
    lengthscales: Tensor
    correlation: Callable[[Tensor], Tensor]
    #: |ω|² ↦ log S(ω) = log ∫ ρ(|x|) exp(−iω·x) dx, over as many dimensions as it has columns.
    log_density: Callable[[Tensor], Tensor]
    #: Whether S falls so slowly that no affordable basis can stand for it.
    is_rough: bool = False

    def log_power(self, squares: Tensor) -> Tensor:
        """log S in the columns' own units, at squared frequencies of shape (count, columns)."""
        scales = self.lengthscales
        return pt.log(scales).sum() + self.log_density(squares @ pt.sqr(scales))


class Embedding(NamedTuple):
    """Each row's place in a space where the kernel is ρ(distance), and ρ's `Spectrum` there."""

    places: Tensor
    log_density: Callable[[Tensor], Tensor]


class Formula(Storable, ABC):
    """The mathematics of one kernel class, at an amplitude of 1.

    Each method takes the class's hyperparameters by name: free ones as tensors, and fixed ones as
    numbers. Inputs hold the kernel's own columns, on their last axis.
    """

    stored_fields: ClassVar[tuple[str, ...]] = ("on",)
    on: Any = None

    #: The names of the optional forms.
    optional_forms: ClassVar[tuple[str, ...]] = (
        "is_shift_invariant",
        "is_normalised",
        "compares_levels",
        "hyperparameter_roles",
        "own_variance",
        "derivatives_along",
        "why_not_differentiable",
        "spectral_form",
        "embedding",
        "state_space_form",
        "finite_features",
        "learned_features",
    )
    #: Whether k depends on x − x' alone.
    is_shift_invariant: ClassVar[bool] = False
    #: Whether k(x, x) is about 1 in any units, so that the amplitude is the sd of the function.
    is_normalised: ClassVar[bool] = False
    #: Whether its columns are only compared for equality, and so may hold text.
    compares_levels: ClassVar[bool] = False
    #: Which hyperparameter is its "lengthscale", "period", "location", "width" or "smoothness".
    hyperparameter_roles: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for form in cls.optional_forms:
            declaring = [base for base in cls.__mro__ if form in vars(base)]
            valid = [base for base in declaring if _has_same_expression(base, cls)]
            if valid and valid[0] is not declaring[0]:
                setattr(cls, form, vars(valid[0])[form])

    @property
    def unwarped(self) -> "Formula":
        """The formula that it applies to inputs that it has moved; if it moves none, itself."""
        return self

    def covariance(self, x: Tensor, x2: Tensor, *args: Any, **hyperparameters: Any) -> Tensor:
        """k(x, x2) at an amplitude of 1, as a PyTensor expression.

        `x` and `x2` broadcast against each other, and have the kernel's columns on their last
        axis. The result has their shape without that axis.
        """
        raise TypeError(f"{type(self).__name__} must define covariance(self, x, x2)")

    def own_variance(self, x: Tensor, /, *args: Any, **hyperparameters: Any) -> Tensor:
        """k(x, x), or a scalar if that is the same everywhere."""
        return with_arguments(self.covariance, hyperparameters)(x, x)

    def derivatives_along(
        self, x: Tensor, x2: Tensor, v: Tensor, v2: Tensor, /, *args: Any, **hyperparameters: Any
    ) -> Derivatives:
        """k(x, x2) and its derivatives, as x and x2 move at the velocities v and v2."""
        return Derivatives.of(with_arguments(self.covariance, hyperparameters), x, x2, v, v2)

    def why_not_differentiable(self, /, *args: Any, **draws: Any) -> str | None:
        """A known reason why f has no derivative, given a number or an array of draws for each."""
        return None

    def spectral_form(self, /, *args: Any, **hyperparameters: Any) -> Spectrum | None:
        """The spectral density, for the `weight_space` solver and `pm.gp.HSGP`."""
        return None

    def embedding(self, x: Tensor, /, *args: Any, **hyperparameters: Any) -> Embedding | None:
        """For draws at many rows. Here x is (rows, columns)."""
        spectrum = with_arguments(self.spectral_form, hyperparameters)()
        return spectrum and Embedding(x / spectrum.lengthscales, spectrum.log_density)

    def state_space_form(
        self, harmonics: int, /, *args: Any, **hyperparameters: Any
    ) -> StateSpaceForm | None:
        """The terms for the `state_space` solver, with this many harmonics for a cycle."""
        return None

    def finite_features(self, x: Tensor) -> Tensor | None:
        """φ, of shape (rows, features), such that k = φ(x)ᵀφ(x'). Here x is (rows, columns)."""
        return None

    def learned_features(self, x: Tensor, /, *args: Any, **hyperparameters: Any) -> Tensor | None:
        """Features φ that depend on the hyperparameters. They only make k quicker to evaluate."""
        return None

    def refuse_outside(self, rows: Data) -> None:
        """For a bound formula: raise an error that names any rows at which it is not defined."""


def has_users_expression(formula: Formula) -> bool:
    """Whether its values come from code outside the package, which no test of ours has seen."""
    methods = (getattr(formula.unwarped, name, None) for name in _EXPRESSIONS)
    return any(map(is_user_defined, filter(None, methods)))


def _has_same_expression(base: type, cls: type) -> bool:
    """Whether the forms that `base` declares still describe `cls`."""
    if base is Formula:
        return True
    written = [(name, getattr(base, name)) for name in _EXPRESSIONS if hasattr(base, name)]
    return all(
        method is getattr(cls, name)
        for name, method in written
        if not getattr(method, "__isabstractmethod__", False)
    )
