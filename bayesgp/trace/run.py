"""How a fit ran, as typed values and as the attributes of a trace."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple, Self

from bayesgp.inference.result import Diagnostics
from bayesgp.model.pymc_form import Additions
from bayesgp.planning.ep_error import EPError
from bayesgp.solvers.tolerance import Error

_EP_KEY = "expectation_propagation"


class ModeSummary(NamedTuple):
    """One mode's share of the posterior, and each hyperparameter's value there."""

    mass: float
    values: dict[str, float]


@dataclass(frozen=True)
class RunInfo:
    """What was asked for, what ran, and what it reported about itself."""

    method: str
    sampler: str
    solver: str
    #: Plain values that make the same solver again.
    solver_settings: dict[str, Any]
    diagnostics: Diagnostics = Diagnostics()
    modes: tuple[ModeSummary, ...] = ()
    #: The measured error of an approximate solver; None for an exact one.
    error: Error | None = None
    #: The correlation of nearest rows' residuals, where that shows detail finer than a basis.
    missed_detail: float = 0.0
    #: The measured error of expectation propagation; None if every site is exact.
    ep_error: EPError | None = None
    #: For the draws of `pm.sample`: what the user had added to the model.
    additions: Additions = Additions()

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> Self:
        """The inverse of `attrs`."""
        measured = json.loads(attrs.get("approximation", "{}"))
        missed_detail, of_ep = measured.pop("missed_detail", 0.0), measured.pop(_EP_KEY, None)
        added = json.loads(attrs.get("pymc_additions", "{}"))
        return cls(
            attrs["method"],
            attrs["sampler"],
            attrs["solver"],
            json.loads(attrs["solver_settings"]),
            Diagnostics(**{entry.name: attrs.get(entry.name) for entry in fields(Diagnostics)}),
            tuple(ModeSummary(**mode) for mode in json.loads(attrs.get("modes", "[]"))),
            Error(**measured) if measured else None,
            missed_detail,
            of_ep and EPError(**of_ep),
            Additions(**{kind: tuple(names) for kind, names in added.items()}),
        )

    @property
    def attrs(self) -> dict[str, Any]:
        """A trace's attributes. netCDF holds only numbers and text, so the rest is JSON."""
        attrs = {"method": self.method, "sampler": self.sampler, "solver": self.solver}
        attrs["solver_settings"] = json.dumps(self.solver_settings)
        if self.modes:
            attrs["modes"] = json.dumps([mode._asdict() for mode in self.modes])
        if self.additions.names:
            attrs["pymc_additions"] = json.dumps(self.additions._asdict())
        measured: dict[str, Any] = {_EP_KEY: self.ep_error._asdict()} if self.ep_error else {}
        if self.error is not None:
            measured |= self.error._asdict() | {"missed_detail": self.missed_detail}
        if measured:
            attrs["approximation"] = json.dumps(measured)
        reported = asdict(self.diagnostics).items()
        return attrs | {name: value for name, value in reported if value is not None}

    @property
    def has_chains(self) -> bool:
        """Whether the draws come from Markov chains, to which R-hat and ESS apply."""
        return self.sampler in ("nuts", "hmc", "metropolis", "gibbs", "pymc")

    @property
    def heaviest_modes(self) -> list[ModeSummary]:
        """The modes, in order of falling mass."""
        return sorted(self.modes, key=lambda mode: -mode.mass)
