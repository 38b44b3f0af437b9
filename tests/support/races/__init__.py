"""Three checks for faults that llvmpipe hides and a real GPU would not.

1. `barriers.py` follows the GL calls, and requires the right barrier bit after each write.
   In the arena, it does so for each texel.
2. A model runs again with its work groups and invocations in reverse order, and with NaNs in
   shared memory and in new textures and buffers. Its outputs must be the same, bit for bit.
3. Each fetch, store and index is checked against its bounds.

The checks see only GL calls and shader source, so they do not share the runtime's mistakes.
"""

import contextlib

import pytest

from support.gl import device, rewriting_shaders
from support.races.barriers import BarrierCheck
from support.races.driver import Driver
from support.races.instrumenting import Instruments, instrumented


def race_faults(compute):
    """Calls `compute` twice, and returns the faults found as a set of (kind, details).

    `compute` must make its own delegate, and return a list of arrays.
    """
    faults, results = set(), []
    for is_hostile in (False, True):
        with _checking(faults, is_hostile):
            results.append(compute())
    for number, (usual, hostile) in enumerate(zip(*results, strict=True)):
        if usual.tobytes() != hostile.tobytes():
            faults.add(("different result", f"output {number}"))
    return faults


@contextlib.contextmanager
def _checking(faults, is_hostile):
    with rewriting_shaders(instrumented), pytest.MonkeyPatch.context() as patch:
        # The checks need each program's source.
        patch.setattr(device(), "has_program_binaries", False)
        driver = Driver(patch)
        Instruments(driver, faults, is_hostile, BarrierCheck(driver, faults).access_arena)
        yield
