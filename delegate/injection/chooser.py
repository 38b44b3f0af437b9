"""Finds whether the CPU or the GPU runs a model faster, from a stored choice or by timing both."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

from tflite_gl.injection import choices
from tflite_gl.injection.activity import ACTIVITY
from tflite_gl.injection.blueprint import Blueprint
from tflite_gl.injection.machine import machine_facts, stamp
from tflite_gl.measuring.timing import Samples, time_interleaved
from tflite_gl.options import USER_CACHE, folder
from tflite_gl.runtime.cache import code_fingerprint

Inference = Callable[[], object]
Scratch = Callable[[Any], Inference]
"""A function that builds a temporary interpreter for timing, and returns a run of it.

Its argument is the delegate, or None for the CPU.
"""

_ROUNDS, _ROUND_SECONDS = 3, 0.05
# Stop timing after a round this long with a ratio this large, so as not to delay the program.
_LONG_SECONDS, _ONE_SIDED = 0.25, 3
# A program whose shapes never repeat must not be timed at every call.
_MAX_RACES = 4


class BackendChooser:
    """Chooses between the CPU and the GPU for one interpreter."""

    def __init__(self, blueprint: Blueprint, options: Mapping[str, Any], prefer: str) -> None:
        self._prefer = prefer
        self._blueprint, self._options, self._races = blueprint, options, 0
        self._cache = folder(options.get("cache_dir", USER_CACHE))
        tuning = sorted(self._cache.glob("tuning/*")) if self._cache else []
        # Profiling is left out of the race, so that asking for a profile does not alter the choice.
        self._raced = {name: value for name, value in options.items() if name != "profile"}
        facts = blueprint.facts, machine_facts(), self._raced, list(map(stamp, tuning))
        self._key = choices.key_of(code_fingerprint(), *facts, prefer)

    def prefers_gpu(self, work: object, shapes: list[list[int]], scratch: Scratch) -> bool | None:
        """Returns whether the GPU is faster for a run with these shapes, or None if unknown.

        `work` identifies the run, such as by its subgraph, in the key of the stored result.
        """
        key, name = choices.key_of(self._key, work, shapes), self._blueprint.name
        if key not in ACTIVITY.choices:
            with ACTIVITY.timing:
                stored = choices.load(self._cache, key, name, shapes, self._prefer)
                choice = ACTIVITY.choices.get(key) or stored
                if choice is None and (choice := self._race(shapes, scratch)):
                    choices.store(self._cache, key, choice)
                if choice is None:
                    return None
                ACTIVITY.choices[key] = choice
            ACTIVITY.changed()
        return ACTIVITY.choices[key].uses_gpu

    def _race(self, shapes: list[list[int]], scratch: Scratch) -> choices.Choice | None:
        if self._races == _MAX_RACES:
            return None
        self._races += 1
        try:
            on_cpu = scratch(None)
            on_cpu()
        except (RuntimeError, ValueError):
            return None  # the inputs are at fault, and the program's own run will raise
        from tflite_gl.api import GLDelegate
        from tflite_gl.internal import device_of

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "tflite-gl is running on")
            delegate = GLDelegate(**self._raced)
        on_gpu = scratch(delegate)
        on_gpu()
        cpu_ms, gpu_ms = _milliseconds(on_cpu, on_gpu, self._prefer)
        name, renderer = self._blueprint.name, device_of(delegate).renderer
        return choices.Choice(name, shapes, renderer, cpu_ms, gpu_ms, False, self._prefer)


def _milliseconds(on_cpu: Inference, on_gpu: Inference, prefer: str) -> list[float]:
    """Times the CPU and the GPU in turn. Returns each one's median latency or mean CPU time."""
    totals = [Samples(), Samples()]
    for _ in range(_ROUNDS):
        timed = time_interleaved({0: on_cpu, 1: on_gpu}, _ROUND_SECONDS, rounds=1)
        for total, samples in zip(totals, timed.values(), strict=True):
            total.seconds += samples.seconds
            total.cpu_seconds += samples.cpu_seconds
        seconds = [
            each.cpu_seconds / len(each.seconds) if prefer == "cpu_time" else median(each.seconds)
            for each in totals
        ]
        if max(seconds) > max(_LONG_SECONDS, _ONE_SIDED * min(seconds)):
            break
    return [max(1e3 * each, 1e-6) for each in seconds]
