"""What a chosen model says when it is printed: its Python, its parts, and its rivals' scores."""

from collections.abc import Sequence
from typing import Any

from bayesgp.model.as_python import as_python
from bayesgp.selection.menu import Design, Option
from bayesgp.selection.search import Candidate

_MOST_RIVALS = 10
_PARTS, _NO_PARTS = "Its parts:", "The data bear out no part, and may be only noise."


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
        "auto_gp chose this model. With bayesgp as bg and pymc as pm, it is:": as_python(
            "GP(X, y", arguments
        ),
        _PARTS: sentences or [_NO_PARTS],
        f"The best of {len(ranked)} candidates, by log evidence on {rows}, less a price for each "
        "choice:": scores,
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())


def sentences_in(printed: str) -> list[str]:
    """What a printed model says about the data; nothing, unless it was chosen."""
    section = printed.partition(f"\n\n{_PARTS}\n")[2].partition("\n\n")[0]
    return [line.rpartition("  ")[2] for line in section.splitlines()]
