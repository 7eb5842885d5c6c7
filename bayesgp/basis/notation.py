"""Reads a formula in the notation of R, as far as its terms. No code in the text is ever run.

The package formulae scans and parses it. Its own resolver is not used: that takes `x**2` for `x`,
and cannot tell `(x | g)` from `(1 | g) + (0 + x | g)`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from formulae.expr import Assign, Binary, Call, Grouping, Literal, QuotedName, Unary, Variable
from formulae.parser import ParseError, Parser
from formulae.scanner import ScanError, Scanner

from bayesgp.base.storable import Storable

_MOST_LETTERS, _MOST_TERMS, _MOST_POWER = 2_000, 500, 6
_OWN_COLUMN = "work it out as a column of the data"
#: For calls that other packages know: the nearest that we serve.
_NEAREST = {
    **dict.fromkeys(["te", "ti", "t2", "gp", "hsgp", "bs", "ns", "cr", "cs"], "write s({})"),
    **dict.fromkeys(["scale", "center", "standardize"], "write {}: priors follow its scale"),
    **dict.fromkeys(["factor", "as.factor", "T", "S"], "write C({})"),
    **dict.fromkeys(["log2", "log10", "np.log"], "write log({})"),
    "poly": "write {0} + I({0}**2), or s({0})",
    "cc": "write s({}, period=...)",
    "ar": 'write s({}, kernel="Matern12")',
}
_MISTYPED = {
    r"\^": "write a power as I(x**2)",
    r"\|\s*\|": "write (x || g) as (1 | g) + (0 + x | g)",
    r"~\s*\.(?!\d)": "name each column, in place of the dot",
}


@dataclass(frozen=True)
class Piece(Storable):
    """One factor of a term: a power of a column, its "log", or its "levels"."""

    column: str
    kind: str = "power"
    power: int = 1
    #: Once it is bound: the levels that have a feature each.
    levels: tuple[float, ...] = ()

    def __str__(self) -> str:
        is_plain = re.fullmatch(r"[^\W\d_][\w.]*", self.column)
        return self.shown(self.column if is_plain else f"`{self.column}`")

    def shown(self, name: str) -> str:
        """The piece, with this name for its column."""
        if self.kind == "power":
            return name if self.power == 1 else f"I({name}**{self.power})"
        return f"{'log' if self.kind == 'log' else 'C'}({name})"


@dataclass(frozen=True)
class Special:
    """What is a whole term or nothing: `0`, `s(…)`, `offset(…)` or `(… | …)`."""

    text: str
    node: Any = field(default=None, compare=False)


#: A product. The empty one is the intercept.
type Term = tuple[Any, ...]
NO_INTERCEPT = (Special("0"),)


def parsed(text: str) -> Any:
    """The tree of a formula, or of its right-hand side."""
    if not isinstance(text, str):
        raise TypeError(f"a formula is text, such as 'y ~ x + s(t)', not {type(text).__name__}")
    if len(text) > _MOST_LETTERS:
        raise ValueError(f"a formula has at most {_MOST_LETTERS:,} characters")
    try:
        parser = Parser(Scanner(text).scan(add_intercept=False))
        tree = parser.parse()
        if not parser.at_end():
            raise ParseError(f"{parser.peek().lexeme!r} is out of place")
    except (ScanError, ParseError, IndexError, RecursionError) as error:
        hints = (hint for pattern, hint in _MISTYPED.items() if re.search(pattern, text))
        usual = "put (x | g) in brackets, and a name with spaces or signs between backticks"
        raise ValueError(
            f"cannot read the formula {text!r} ({error}): {next(hints, usual)}"
        ) from None
    return tree


def terms_in(node: Any) -> list[Term]:
    """The distinct terms that an expression expands to, in order."""
    match node:
        case Grouping(expression=Binary() as bar) if bar.operator.lexeme == "|":
            return [(Special(text_of(node), bar),)]
        case Grouping():
            return terms_in(node.expression)
        case Literal(value=0 | 1):
            return [() if node.value else NO_INTERCEPT]
        case Unary(right=Literal(value=1)) if node.operator.lexeme == "-":
            return [NO_INTERCEPT]
        case Binary():
            return _distinct(_combined(node))
        case Call() if name_in(node.callee) in ("s", "offset"):
            return [(Special(text_of(node), node),)]
    return [(piece_of(node),)]


def _combined(node: Binary) -> list[Term]:
    left, sign = terms_in(node.left), node.operator.lexeme
    if sign == "**":
        if len(left) < 2 or getattr(node.right, "value", None) not in range(1, _MOST_POWER + 1):
            raise unserved(node, f"for a power, write I({text_of(node)})")
        return reduce(lambda done, _: _products(done, left), range(node.right.value - 1), left)
    right = terms_in(node.right)
    match sign:
        case "+":
            return left + right
        case "-":
            kept = [term for term in left if set(term) not in map(set, right)]
            return kept + [NO_INTERCEPT] * (() in right)
        case ":":
            return _products(left, right)
        case "*":
            return left + right + _products(left, right)
        case "/":
            return left + _products([sum(left, ())], right)
    raise unserved(node, "put it in brackets" if sign == "|" else _OWN_COLUMN)


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    for special in (p for term in left + right for p in term if isinstance(p, Special)):
        raise ValueError(
            f"{special.text} cannot be part of an interaction: write s(x, z) for a surface, "
            "s(x, by=g) for a curve at each level, or (x | g) for a slope at each"
        )
    return _distinct(tuple(dict.fromkeys(a + b)) for a in left for b in right)


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[Any], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        if len(found) > _MOST_TERMS:
            raise ValueError(f"a formula has at most {_MOST_TERMS} terms")
    return list(found.values())


def piece_of(node: Any) -> Piece:
    """The column, or the one function of a column, that this is."""
    if (name := name_in(node)) is not None:
        return Piece(name)
    if not (isinstance(node, Call) and node.args):
        raise unserved(node, _OWN_COLUMN)
    match function := name_in(node.callee), node.args:
        case (("log" | "C"), [inner]) if (name := name_in(inner)) is not None:
            return Piece(name, "log" if function == "log" else "levels")
        case "I", [Binary(left=base, right=Literal(value=int(power))) as inner]:
            is_power = inner.operator.lexeme == "**" and power <= _MOST_POWER
            if is_power and power > 0 and (name := name_in(base)) is not None:
                return Piece(name, power=power)
    arguments = [text_of(each) for each in node.args if name_in(each)] or [text_of(node.args[0])]
    raise unserved(node, _NEAREST.get(function or "", _OWN_COLUMN).format(", ".join(arguments)))


def name_in(node: Any) -> str | None:
    """The name that this is, if it is only a name."""
    if isinstance(node, QuotedName):
        return node.expression.lexeme[1:-1]
    return node.name.lexeme if isinstance(node, Variable) and node.level is None else None


def text_of(node: Any) -> str:
    """The expression as it might have been typed."""
    match node:
        case Grouping():
            return f"({text_of(node.expression)})"
        case Binary():
            sign = sign if (sign := node.operator.lexeme) in (":", "**") else f" {sign} "
            return f"{text_of(node.left)}{sign}{text_of(node.right)}"
        case Unary():
            return f"{node.operator.lexeme}{text_of(node.right)}"
        case Call():
            return f"{text_of(node.callee)}({', '.join(map(text_of, node.args))})"
        case Assign():
            return f"{text_of(node.name)}={text_of(node.value)}"
        case Literal():
            return repr(node.value)
        case Variable() if node.level is not None:
            return f"{node.name.lexeme}[{text_of(node.level)}]"
    return str(Piece(name_in(node) or ""))


def terms_as_text(terms: Iterable[Term]) -> str:
    """The text that `terms_in` reads as these terms."""
    return " + ".join(
        ":".join(getattr(piece, "text", str(piece)) for piece in term) or "1" for term in terms
    )


def unserved(node: Any, nearest: str) -> ValueError:
    """The error for a part of a formula that is not served."""
    return ValueError(f"a formula cannot have {text_of(node)}: {nearest}")
