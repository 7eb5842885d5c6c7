"""The Python that builds a model, for one that the user did not write out."""

import re
from typing import Any

from bayesgp.base.storable import known_classes
from bayesgp.kernels.base import Sum
from bayesgp.parameters.families import FAMILIES
from bayesgp.parameters.priors import describe

#: Text in quotes, which is left alone, or else the name that starts a call.
_CALL = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b([A-Z]\w*)\(""")
_DEFAULTS = {"mean": "constant", "solver": "auto"}


def as_python(start: str, arguments: dict[str, Any]) -> list[str]:
    """The lines of a call that begins with `start`, such as "GP(X, y", and has these arguments."""
    lines, given = [], [f"bg.{start}"]
    for name, value in arguments.items():
        if name == "kernel":
            first, *others = value.parts if isinstance(value, Sum) and not value.name else [value]
            lines = ["kernel = (", f"    {first!r}", *(f"    + {term!r}" for term in others), ")"]
            given.insert(1, name)
        elif name == "slopes" and value is not None:
            given.append("slopes=slopes")
        elif value is not None and not (name in _DEFAULTS and value == _DEFAULTS[name]):
            given.append(f"{name}={repr(value) if isinstance(value, str) else describe(value)}")
    ours = {cls.__name__ for cls in known_classes() if cls.__module__.startswith("bayesgp.")}

    def qualified(match: re.Match[str]) -> str:
        # Gamma and Beta are both priors and likelihoods.
        if match[2] in FAMILIES and not match.string.endswith("likelihood=", 0, match.start()):
            return f"pm.{match[2]}.dist("
        return f"bg.{match[0]}" if match[2] in ours else match[0]

    return [_CALL.sub(qualified, line) for line in [*lines, f"{', '.join(given)})"]]
