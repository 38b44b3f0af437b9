"""The table of functions agrees with the GLSL library."""

import re

import pytest

from tflite_gl import shaders
from tflite_gl.kernels.logical.functions import TRIP_COUNTS, Function

BUILT_INTO_GLSL = {"abs", "sign", "floor", "ceil"}


def definitions(name):
    """Returns the source of each overload of a function, without its comments."""
    return [re.sub("//.*", "", text) for text in shaders._library().get(name, {}).values()]


def loops(name, callers=()):
    """Returns whether an overload of a function loops, or calls a function that may."""
    source = "".join(definitions(name))
    callees = set(re.findall(r"(\w+)\(", source)) - {name, *callers}
    loops_itself = re.search(r"\b(for|while)\b", source)
    return bool(loops_itself) or any(loops(callee, (*callers, name)) for callee in callees)


@pytest.mark.parametrize("function", Function)
def test_every_function_exists(function):
    assert definitions(function.value) or function.value in BUILT_INTO_GLSL


def test_the_functions_that_loop_are_those_whose_iterations_are_counted():
    assert {function for function in Function if loops(function.value)} == set(TRIP_COUNTS)
