"""Finds out whether the CPU or the GPU runs a model faster, from memory or by timing both."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tflite_gl.injection import choices
from tflite_gl.injection.activity import ACTIVITY
from tflite_gl.injection.blueprint import Blueprint
from tflite_gl.injection.machine import machine_facts, stamp
from tflite_gl.measuring.timing import time_interleaved
from tflite_gl.options import USER_CACHE, folder
from tflite_gl.runtime.cache import code_fingerprint

Inference = Callable[[], object]

_ROUNDS, _ROUND_SECONDS = 3, 0.05
# After a round this long and this one-sided, more would only hold the program up.
_LONG_SECONDS, _ONE_SIDED = 0.25, 3
# A program whose shapes never repeat must not be timed at every call.
_MAX_RACES = 4


class BackendChooser:
    """For one interpreter."""

    def __init__(self, blueprint: Blueprint, options: Mapping[str, Any], prefer: str) -> None:
        self._prefer = prefer
        self._blueprint, self._options, self._races = blueprint, options, 0
        self._cache = folder(options.get("cache_dir", USER_CACHE))
        tuning = sorted(self._cache.glob("tuning/*")) if self._cache else []
        # Profiling is left out of the race, so that asking for a profile does not alter the choice.
        self._raced = {name: value for name, value in options.items() if name != "profile"}
        facts = blueprint.facts, machine_facts(), self._raced, list(map(stamp, tuning))
        self._key = choices.key_of(code_fingerprint(), *facts, prefer)

    def prefers_gpu(
        self, subgraph: int, shapes: list[list[int]], copy: Callable[[object | None], Inference]
    ) -> bool | None:
        """None if it is not known. `copy` makes a scratch interpreter with a delegate, or none."""
        key, name = choices.key_of(self._key, subgraph, shapes), self._blueprint.name
        if key not in ACTIVITY.choices:
            with ACTIVITY.timing:
                stored = choices.load(self._cache, key, name, shapes, self._prefer)
                choice = ACTIVITY.choices.get(key) or stored
                if choice is None and (choice := self._race(shapes, copy)):
                    choices.store(self._cache, key, choice)
                if choice is None:
                    return None
                ACTIVITY.choices[key] = choice
            ACTIVITY.changed()
        return ACTIVITY.choices[key].uses_gpu

    def _race(
        self, shapes: list[list[int]], copy: Callable[[object | None], Inference]
    ) -> choices.Choice | None:
        if self._races == _MAX_RACES:
            return None
        self._races += 1
        try:
            on_cpu = copy(None)
            on_cpu()
        except (RuntimeError, ValueError):
            return None  # the inputs are at fault, as the program is about to hear
        from tflite_gl.api import GLDelegate
        from tflite_gl.internal import device_of

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "tflite-gl is running on")
            delegate = GLDelegate(**self._raced)
        on_gpu = copy(delegate)
        on_gpu()
        measure = _cpu_milliseconds if self._prefer == "cpu_time" else _milliseconds
        cpu_ms, gpu_ms = measure(on_cpu, on_gpu)
        name, renderer = self._blueprint.name, device_of(delegate).renderer
        return choices.Choice(name, shapes, renderer, cpu_ms, gpu_ms, False, self._prefer)


def _cpu_milliseconds(*runs: Inference) -> list[float]:
    samples = time_interleaved(dict(enumerate(runs)), _ROUNDS * _ROUND_SECONDS, rounds=_ROUNDS)
    return [max(1e3 * each.cpu_seconds / len(each.seconds), 1e-6) for each in samples.values()]


def _milliseconds(*runs: Inference) -> list[float]:
    """Each one's median, from rounds taken in turn."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(_ROUNDS):
        for run, times in zip(runs, samples, strict=True):
            end = time.perf_counter() + _ROUND_SECONDS
            while (start := time.perf_counter()) < end or not times:
                run()
                times.append(time.perf_counter() - start)
        medians = [sorted(times)[len(times) // 2] for times in samples]
        if max(medians) > max(_LONG_SECONDS, _ONE_SIDED * min(medians)):
            break
    return [1e3 * median for median in medians]
