"""Stores each result of `only_if_faster` in a small file. A damaged file counts as missing."""

import contextlib
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from tflite_gl.runtime.cache import Cache
from tflite_gl.text import printable

_FORMAT = 1
# A smaller lead than this may be noise, and is not worth the GPU's longer start.
_CLEAR_LEAD = 1.1


@dataclass(frozen=True)
class Choice:
    model: str
    shapes: list[list[int]]
    device: str
    cpu_ms: float
    gpu_ms: float
    remembered: bool
    prefer: str = "latency"
    """The quantity that was timed: wall-clock "latency", or the process's "cpu_time"."""

    @property
    def uses_gpu(self) -> bool:
        return self.gpu_ms * _CLEAR_LEAD < self.cpu_ms

    def __str__(self) -> str:
        unit = "ms of CPU time" if self.prefer == "cpu_time" else "ms"
        return printable(
            f"{self.model} with inputs of {', '.join(map(str, self.shapes))}: "
            f"{self.cpu_ms:.3f} {unit} on the CPU, {self.gpu_ms:.3f} {unit} on the GPU "
            f"({self.device}). "
            f"Using the {'GPU' if self.uses_gpu else 'CPU'}"
            f"{', as timed at an earlier start' if self.remembered else ''}."
        )


def key_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode()).hexdigest()[:40]


def load(
    folder: Path | None, key: str, model: str, shapes: list[list[int]], prefer: str = "latency"
) -> Choice | None:
    with contextlib.suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
        stored = json.loads(Cache(folder).read(_name(key)))
        times = float(stored["cpu_ms"]), float(stored["gpu_ms"])
        if stored["version"] == _FORMAT and all(0 < time < 1e9 for time in times):
            return Choice(model, shapes, str(stored["device"]), *times, True, prefer)
    return None


def store(folder: Path | None, key: str, choice: Choice) -> None:
    content = {"version": _FORMAT, **vars(choice)}
    del content["remembered"], content["prefer"]  # the key covers the preference
    Cache(folder).write(_name(key), (json.dumps(content) + "\n").encode())


def _name(key: str) -> str:
    return f"choices/{key}.json"
