"""The results of `only_if_faster`, a small file for each. What is damaged counts as absent."""

import contextlib
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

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
    """What the two times are of: the clock, or with "cpu_time" all of the process's threads."""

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
    cache: Path | None, key: str, model: str, shapes: list[list[int]], prefer: str = "latency"
) -> Choice | None:
    if cache is None:
        return None
    try:
        stored = json.loads(_file(cache, key).read_bytes())
        times = float(stored["cpu_ms"]), float(stored["gpu_ms"])
        if stored["version"] == _FORMAT and all(0 < time < 1e9 for time in times):
            return Choice(model, shapes, str(stored["device"]), *times, True, prefer)
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
        pass
    return None


def store(cache: Path | None, key: str, choice: Choice) -> None:
    """A reader that meets half of the file finds no JSON in it, so the write need not be atomic."""
    if cache is not None:
        content = {"version": _FORMAT, **vars(choice)}
        del content["remembered"], content["prefer"]  # the key covers that
        with contextlib.suppress(OSError):
            _file(cache, key).parent.mkdir(parents=True, exist_ok=True)
            _file(cache, key).write_text(json.dumps(content) + "\n")


def _file(cache: Path, key: str) -> Path:
    return cache / "choices" / f"{key}.json"
