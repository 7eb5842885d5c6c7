"""What a chosen model says when it is printed: its Python, its parts, and its rivals' scores."""

import re
from collections.abc import Sequence
from typing import Any

from bayesgp.base.storable import known_classes
from bayesgp.kernels.base import Kernel, Sum
from bayesgp.parameters.families import FAMILIES
from bayesgp.parameters.priors import describe
from bayesgp.selection.menu import Design, Option
from bayesgp.selection.search import Candidate

_MOST_RIVALS = 10
#: Text in quotes, which is left alone, or else the name that starts a call.
_CALL = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b([A-Z]\w*)\(""")


def explain(
    arguments: dict[str, Any], ranked: Sequence[Candidate], order: Sequence[Option], rows: str
) -> str:
    """The text for a model of these arguments. `rows` says which rows the scores rest on."""
    best = ranked[0]

    def parts(design: Design) -> list[Option]:
        return [option for option in dict.fromkeys(order) if option in design]

    width = max((len(option.name) for option in best.design), default=0)
    sentences = [f"{o.name:<{width}}  {o.sentence}" for o in parts(best.design)]
    scores = [
        f"{each.score - best.score:7.1f}  {', '.join(o.name for o in parts(each.design)) or 'none'}"
        for each in ranked[:_MOST_RIVALS]
    ]
    sections = {
        "auto_gp chose this model. With bayesgp as bg and pymc as pm, it is:": _python(arguments),
        "Its parts:": sentences or ["None of those that were tried explains anything."],
        f"The best of {len(ranked)} candidates, by log evidence on {rows}, less a price for each "
        "part:": scores,
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())


def _python(arguments: dict[str, Any]) -> list[str]:
    kernel: Kernel = arguments["kernel"]
    first, *others = kernel.parts if isinstance(kernel, Sum) and not kernel.name else [kernel]
    defaults = {"kernel": kernel, "mean": "constant", "solver": "auto"}
    given = (
        f", {name}={value!r}" if isinstance(value, str) else f", {name}={describe(value)}"
        for name, value in arguments.items()
        if value is not None and not (name in defaults and value == defaults[name])
    )
    lines = ["kernel = (", f"    {first!r}", *(f"    + {term!r}" for term in others), ")"]
    return [_CALL.sub(_qualified, line) for line in [*lines, f"GP(X, y, kernel{''.join(given)})"]]


def _qualified(match: re.Match[str]) -> str:
    ours = {cls.__name__ for cls in known_classes() if cls.__module__.startswith("bayesgp.")}
    if match[2] in FAMILIES:
        return f"pm.{match[2]}.dist("
    return f"bg.{match[0]}" if match[2] in ours | {"GP"} else match[0]
