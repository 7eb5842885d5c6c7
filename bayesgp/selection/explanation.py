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
_PARTS, _NO_PARTS = "Its parts:", "The data bear out no part, and may be only noise."
#: Text in quotes, which is left alone, or else the name that starts a call.
_CALL = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b([A-Z]\w*)\(""")


def explain(
    arguments: dict[str, Any],
    described: Sequence[Option],
    ranked: Sequence[Candidate],
    order: Sequence[Option],
    rows: str,
) -> str:
    """The text for a model of these arguments. `rows` says which rows the scores rest on."""

    def choices(design: Design) -> str:
        return ", ".join(o.name for o in order if o in design and not o.is_required) or "none"

    width = max((len(option.name) for option in described), default=0)
    sentences = [f"{option.name:<{width}}  {option.sentence}" for option in described]
    scores = [
        f"{each.score - ranked[0].score:7.1f}  {choices(each.design)}"
        for each in ranked[:_MOST_RIVALS]
    ]
    sections = {
        "auto_gp chose this model. With bayesgp as bg and pymc as pm, it is:": _python(arguments),
        _PARTS: sentences or [_NO_PARTS],
        f"The best of {len(ranked)} candidates, by log evidence on {rows}, less a price for each "
        "choice:": scores,
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())


def sentences_in(printed: str) -> list[str]:
    """What a printed model says about the data; nothing, unless it was chosen."""
    section = printed.partition(f"\n\n{_PARTS}\n")[2].partition("\n\n")[0]
    return [line.rpartition("  ")[2] for line in section.splitlines()]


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
