"""Reads a kernel written as in Python. The text is parsed, and never evaluated."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import pandas as pd
import pymc as pm

import bayesgp as bg
from bayesgp.base.errors import listing
from bayesgp.kernels.base import Kernel

MOST_CHARACTERS = 2_000
MOST_DEPTH = 30

_KERNELS = [
    "SE",
    "Matern",
    "Matern12",
    "Matern32",
    "Matern52",
    "RQ",
    "Periodic",
    "Oscillator",
    "Constant",
    "Group",
    "Coregion",
    "ChangePoint",
    "Features",
]
_BASES = ["Polynomial", "Fourier", "RadialBasis"]
_PRIORS = ["Normal", "LogNormal", "HalfNormal", "Gamma", "InverseGamma", "Exponential", "Uniform"]
KERNEL_PARTS = _KERNELS + _BASES
_CALLABLE: dict[str, Callable[..., Any]] = {name: getattr(bg, name) for name in KERNEL_PARTS}
_CALLABLE |= {name: getattr(pm, name).dist for name in _PRIORS} | {"Timedelta": pd.Timedelta}
_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul}


def parse_kernel(text: str) -> Kernel:
    """The kernel that `text` describes, or an error that says what is wrong with the text."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"--kernel has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}")
    try:
        kernel = _build(ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body, 0)
    except SyntaxError as error:
        raise ValueError(f"--kernel cannot be read: {error.msg}") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"--kernel: {error}") from None
    if not isinstance(kernel, Kernel):
        raise ValueError(f"--kernel must be a kernel such as SE(), not {text!r}")
    return kernel


def _build(node: ast.expr | None, depth: int) -> Any:
    if depth > MOST_DEPTH:
        raise ValueError(f"the limit is {MOST_DEPTH} terms or levels of nesting")

    def build(child: ast.expr | None) -> Any:
        return _build(child, depth + 1)

    def call(
        function: Callable[..., Any], given: list[ast.expr], keywords: list[ast.keyword]
    ) -> Any:
        if not all(keyword.arg for keyword in keywords):
            raise ValueError("** is not allowed here")
        return function(
            *map(build, given), **{str(each.arg): build(each.value) for each in keywords}
        )

    match node:
        case ast.Constant(value=int() | float() | str() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [build(item) for item in items]
        case ast.Dict(keys=keys, values=values) if None not in keys:
            return {build(key): build(value) for key, value in zip(keys, values, strict=True)}
        case ast.BinOp(op=ast.Add() | ast.Mult() as op):
            parts = build(node.left), build(node.right)
            if not all(isinstance(part, Kernel | bg.Basis) for part in parts):
                raise ValueError(f"+ and * join kernels, which {ast.unparse(node)!r} does not")
            return _OPERATORS[type(op)](*parts)
        case ast.Call(func=ast.Attribute(value=owner, attr=method), args=given, keywords=keywords):
            if method in ("named", "warped") and isinstance(kernel := build(owner), Kernel):
                return call(getattr(kernel, method), given, keywords)
        case ast.Call(func=ast.Name(id="Levels")):
            raise ValueError(
                "Levels is a mean: give --mean linear, which also has a slope for each numeric "
                "input, or use Group instead"
            )
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
            if name not in _CALLABLE:
                raise ValueError(f"{name} is not one of {listing(_CALLABLE, len(_CALLABLE))}")
            return call(_CALLABLE[name], arguments, keywords)
        case ast.Name(id=name):
            hint = f"{name}()" if name in _CALLABLE else f"'{name}' for a column's name"
            raise ValueError(f"{name} means nothing by itself: write {hint}")
    raise ValueError(f"{ast.unparse(node) if node else None!r} is not allowed here")
