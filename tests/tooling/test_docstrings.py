"""Every public callable documents its parameters and their valid values, and has an example that runs."""

import doctest
import inspect
import re
from typing import Literal, TypeAliasType, TypeVar, get_args, get_origin

import numpy as np
import pytest

import pyconv
from pyconv import filters, grad

PUBLIC_CALLABLES = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (pyconv, grad, filters)
    for name in module.__all__
    if callable(getattr(module, name))
}
LAYER_CALLS = {"Conv2d.__call__": pyconv.Conv2d.__call__, "Dense.__call__": pyconv.Dense.__call__}
RANKED_NAMES = [name for name in PUBLIC_CALLABLES if name.endswith("2d")]


def get_parameters(function):
    return {name: parameter for name, parameter in inspect.signature(function).parameters.items() if name != "self"}


def parse_args_section(function):
    """Maps each parameter that the "Args:" section lists to its description."""
    section = inspect.getdoc(function).partition("Args:\n")[2].partition("\n\n")[0]
    descriptions = {}
    for entry in filter(None, re.split(r"^    (?=\w)", section, flags=re.MULTILINE)):
        names, _, description = entry.partition(":")
        descriptions |= dict.fromkeys(re.findall(r"\w+", names), " ".join(description.split()))
    return descriptions


def collect_literal_strings(annotation, type_argument=None):
    if isinstance(annotation, TypeVar):
        return collect_literal_strings(type_argument)
    if isinstance(annotation, TypeAliasType):
        return collect_literal_strings(annotation.__value__)
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {value for member in get_args(annotation) for value in collect_literal_strings(member, type_argument)}


def run_examples(name, documented):
    test = doctest.DocTestParser().get_doctest(documented.__doc__, {"np": np, "pyconv": pyconv}, name, None, None)
    return doctest.DocTestRunner(verbose=False).run(test)


@pytest.mark.parametrize("name", [name for name in PUBLIC_CALLABLES | LAYER_CALLS if name != "pyconv.grad.Gradients"])
def test_docstring_lists_parameters_in_signature_order(name):
    function = (PUBLIC_CALLABLES | LAYER_CALLS)[name]
    assert list(parse_args_section(function)) == list(get_parameters(function))


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_lists_literal_values(name):
    function = PUBLIC_CALLABLES[name]
    type_arguments = get_args(getattr(function, "__orig_bases__", [None])[0])  # the layout type of a prepared layer
    for parameter_name, description in parse_args_section(function).items():
        if "arguments of the forward call" not in description and parameter_name != "dtype":
            annotation = get_parameters(function)[parameter_name].annotation
            values = collect_literal_strings(annotation, *type_arguments)
            assert [value for value in values if f'"{value}"' not in description] == [], parameter_name


@pytest.mark.parametrize("name", [*PUBLIC_CALLABLES, "pyconv.typing"])
def test_docstring_examples_pass(name):
    results = run_examples(name, PUBLIC_CALLABLES.get(name, pyconv.typing))
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("name", RANKED_NAMES)
@pytest.mark.parametrize("rank", [1, 3])
def test_signatures_differ_by_rank_only_in_layout(name, rank):
    signature = str(inspect.signature(PUBLIC_CALLABLES[name.replace("2d", f"{rank}d")]))
    assert signature == str(inspect.signature(PUBLIC_CALLABLES[name])).replace("Layout2d", f"Layout{rank}d")
