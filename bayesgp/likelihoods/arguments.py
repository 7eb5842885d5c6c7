"""From a model's arguments `likelihood`, `noise` and `transform` to its way of observing f."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from bayesgp.base.storable import replaced
from bayesgp.data.codes import check_real_values, refuse_codes
from bayesgp.data.outputs import OutputSchema, has_several_outputs
from bayesgp.data.schema import Data, Schema
from bayesgp.likelihoods.additive import Noise
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.likelihoods.censored import Censored, CensoredNoise
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.linked import Linked
from bayesgp.likelihoods.noise import GaussianNoise, StudentTNoise, noise_model
from bayesgp.likelihoods.transforms import NonNegative


class Observing(NamedTuple):
    """What the three arguments say, once they are known to go together."""

    model: ObservationModel
    #: What the user gave for each row, before it is read.
    row_data: dict[str, Any]
    #: The same arguments without that, so that they suit any rows.
    arguments: dict[str, Any]
    #: Those about the noise that are not the defaults, as a model's title shows them.
    shown: tuple[str, ...]

    @classmethod
    def of(cls, likelihood: Any = None, noise: Any = None, transform: Any = None) -> Self:
        """Check the arguments."""
        if likelihood is None:
            return cls._of_noise(noise_model(noise, transform))
        model: ObservationModel
        if isinstance(likelihood, Censored):
            plain = cls._of_noise(inner := noise_model(noise, transform))
            if isinstance(inner, StudentTNoise):
                raise ValueError("Censored needs Gaussian noise, so it cannot take StudentTNoise")
            if isinstance(inner.transform, NonNegative):
                raise ValueError('Censored has limits of its own, so it cannot be "nonnegative"')
            model, row_data, arguments, shown = CensoredNoise(inner), *plain[1:]
        else:
            _refuse_clashes(likelihood, noise, transform)
            model, row_data, arguments, shown = Linked.of(likelihood), {}, {}, ()
        given = {name: getattr(likelihood, name) for name in likelihood.row_data}
        given = model.row_defaults | {
            name: each for name, each in given.items() if each is not None
        }
        arguments = arguments | {"likelihood": likelihood.without(tuple(likelihood.row_data))}
        return cls(model, row_data | given, arguments, shown)

    @classmethod
    def _of_noise(cls, noise: Noise) -> Self:
        name = noise.transform.name
        shown = [f"noise={noise!r}"] if not isinstance(noise, GaussianNoise) else []
        shown += [f"transform={name!r}"] if name else []
        arguments = {"noise": noise.without_row_data(), "transform": name}
        return cls(noise, noise.training_row_data(), arguments, tuple(shown))

    def in_title(self, data: Data) -> list[str]:
        """The arguments that are not the defaults, for a model of these rows."""
        shown = (f"{name}={value!r}" for name, value in self.naming_row_data(data).items())
        return [*self.shown, *shown]

    def naming_row_data(self, data: Data) -> dict[str, Any]:
        """Any `likelihood` argument, in a form that prints the row data which these rows have."""
        if (likelihood := self.arguments.get("likelihood")) is None:
            return {}
        defaults = self.model.row_defaults
        given = (n for n in likelihood.row_data if n in data.row_data)
        given = (n for n in given if (data.row_data[n] != defaults.get(n)).any())
        return {"likelihood": replaced(likelihood, **dict.fromkeys(given, True))}

    def read(
        self,
        X: Any,
        y: Any,
        as_used: Callable[[Schema], Schema],
        real_values: Any,
        slopes: Any = None,
    ) -> Data:
        """The training rows, once each is known to be possible. `as_used` is as for `Data.of`."""
        if y is not None:
            self.model.refuse_dropping(X, y, self.row_data)
        is_wide = has_several_outputs(X, y)
        schema_of = OutputSchema.with_outputs if is_wide else self.model.schema_of
        data = Data.of(X, y, self.row_data, as_used, schema_of, slopes)
        if not isinstance(X, Data):
            refuse_codes(data, check_real_values(real_values))
        self.model.refuse_impossible(data)
        return data if isinstance(X, Data) else self.model.without_copies(data)


def _refuse_clashes(likelihood: Any, noise: Any, transform: Any) -> None:
    if isinstance(likelihood, type) and issubclass(likelihood, Likelihood | Censored):
        raise TypeError(
            f"likelihood must be an object and not its class: write {likelihood.__name__}(...)"
        )
    if not isinstance(likelihood, Likelihood):
        hint = ". Give a noise model as noise=" if isinstance(likelihood, Noise) else ""
        raise TypeError(
            f"likelihood must be None or one such as bg.Poisson(), not {likelihood!r}{hint}"
        )
    for name, value in {"noise": noise, "transform": transform}.items():
        if value is not None:
            raise ValueError(
                f"the likelihood {type(likelihood).__name__} already says how y scatters about f, "
                f"so it takes no {name}"
            )
