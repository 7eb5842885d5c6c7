"""Benchmarks and studies are seldom run, so a move in the package could break them unseen."""

import importlib
import pkgutil

import pytest

import benchmarks
import validation

MODULES = [
    module.name
    for package in (benchmarks, validation)
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    if not module.name.endswith("__main__")
]


@pytest.mark.parametrize("name", MODULES)
def test_a_study_imports_only_what_exists(name):
    assert importlib.import_module(name).__doc__
