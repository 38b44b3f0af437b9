"""Counts what a model's dispatches execute, from their machine code, trip counts and grids."""

import math
import re
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np

from disassembly import code_of, loop_depths, main_part, own_parts, serial_waits, summed
from kit.drivers.compilers import Dispatch
from trip_counts import trace


class LoopsDifferError(Exception):
    """The driver changed a program's loops after it printed the NIR, so their trips are unknown."""


class Counts(NamedTuple):
    instructions: int
    """The instructions of all invocations together."""
    multiply_adds: int
    steps: int
    """The longest trip count of the loop that holds most of the multiply-adds."""
    waits: int
    """How often the slowest wave must wait for memory before it can start its next fetches."""
    barriers: int


class Gemms(NamedTuple):
    instructions: int
    serial_steps: int
    bytes_per_multiply_add: float


def counts_of(driver: str, dispatch: Dispatch) -> Counts:
    program = dispatch.program
    code = code_of(driver, program)
    traced = trace(program.printed, program.group_size, dispatch.uniforms)
    if traced.depths != loop_depths(code):
        raise LoopsDifferError(f"the loops of {program.kernel} differ from those of its NIR")
    parts, trips = own_parts(code), [np.array(1), *traced.trips]
    invocations = math.prod(dispatch.groups) * math.prod(program.group_size)
    main, runs = main_part(parts), list(zip(parts, trips, strict=True))
    return Counts(
        round(invocations * sum(summed(part).instructions * trip.mean() for part, trip in runs)),
        round(invocations * summed(parts[main]).multiply_adds * trips[main].mean()),
        int(trips[main].max()),
        int(np.max(sum(serial_waits(part) * trip for part, trip in runs))),
        traced.barriers,
    )


def gemms_of(driver: str, dispatches: list[Dispatch]) -> Gemms | None:
    """Sums the counts of the tiled GEMMs. Returns None if the model has none."""
    gemms = [(each, counts_of(driver, each)) for each in dispatches if each.program.is_convolution]
    if not gemms:
        return None
    fetched = sum(bytes_per_multiply_add(each) * counts.multiply_adds for each, counts in gemms)
    return Gemms(
        sum(counts.instructions for _, counts in gemms),
        # The further boxes of a grid that was cut do not wait for the first.
        sum(counts.steps for each, counts in gemms if not any(_parameter(each, "ORIGIN"))),
        fetched / sum(counts.multiply_adds for _, counts in gemms),
    )


def bytes_per_multiply_add(gemm: Dispatch) -> float:
    """Returns the bytes that a GEMM fetches for each multiply-add.

    A work group fetches each input once for all its outputs, and each weight once for its pixels.
    """
    (pixels,), (outputs,) = _parameter(gemm, "PIXELS"), _parameter(gemm, "CHANNELS")
    grid, size = _parameter(gemm, "GRID"), gemm.program.group_size
    across, down = (math.ceil(grid[axis] / size[axis]) for axis in (0, 1))
    source_bytes, weight_bytes = gemm.operand_bytes
    return source_bytes * down / outputs + weight_bytes * across / pixels


def decoder_layer(dispatches: list[Dispatch]) -> list[Dispatch]:
    """Returns the dispatches from one attention to the next, for a layer of median length."""
    kernels = [dispatch.program.kernel for dispatch in dispatches]
    starts = [at for at, name in enumerate(kernels) if re.fullmatch("attention(_unrolled)?", name)]
    layers = [dispatches[start:end] for start, end in pairwise(starts)]
    length = median_low(map(len, layers)) if layers else 0
    return next((layer for layer in layers if len(layer) == length), [])


def _parameter(dispatch: Dispatch, name: str) -> list[int]:
    """Returns the numbers of one of the shader's parameters, be they uniforms or constants."""
    text = re.search(rf"^#define {name} (?:ivec\d)?(.*)", dispatch.program.source, re.MULTILINE)[1]
    return [
        dispatch.uniforms[4 * int(vector) + "xyzw".index(lane)] if lane else int(constant)
        for vector, lane, constant in re.findall(r"uniforms\[(\d+)\]\.(\w)|(\d+)", text)
    ]
