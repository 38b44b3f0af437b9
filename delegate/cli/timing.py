"""Timing several contenders fairly on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

K = TypeVar("K")
_ROUNDS = 4
_PARKING_SECONDS = 0.02


@dataclass
class Samples:
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: float = 0.0
    """Of all of the process's threads, over all the runs."""


def time_interleaved(
    runs: Mapping[K, Callable[[], object]], seconds: float, tick: Callable[[float], None]
) -> dict[K, Samples]:
    """Gives each contender so many seconds, in alternating rounds. `tick` gets each share done."""
    samples = {key: Samples() for key in runs}
    for _ in range(_ROUNDS):
        for key, run in runs.items():
            cpu_start, end = time.process_time(), time.perf_counter() + seconds / _ROUNDS
            while True:
                start = time.perf_counter()
                run()
                samples[key].seconds.append(time.perf_counter() - start)
                if time.perf_counter() >= end:
                    break
            samples[key].cpu_seconds += time.process_time() - cpu_start
            time.sleep(_PARKING_SECONDS)  # XNNPACK's threads spin for a while after a run
            tick(1 / (_ROUNDS * len(runs)))
    return samples
