"""Builds a test case for each operator, in any of its types. test_parity.py runs every pair.

A case gives a graph, and may give NumPy's answer for types that have no reference kernel.
"""

# Importing a module registers its cases.
from support.cases import (  # noqa: F401
    conversion,
    custom,
    elementwise,
    landmarks,
    language,
    layers,
    movement,
    normalization,
    reduction,
    scattering,
    spectra,
    stablehlo,
)
from support.cases.registry import CASES

__all__ = ["CASES"]
