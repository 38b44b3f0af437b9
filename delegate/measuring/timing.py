"""Times several functions in turn, so that drift in the machine's speed affects them equally."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from statistics import median
from typing import Any, TypeVar

K = TypeVar("K")
_ROUNDS = 8
# A gain counts if it is this large, and shows in all rounds but one.
_WORTHWHILE = 0.95
_PARKING_SECONDS = 0.02


@dataclass
class Samples:
    """The measured times of one function's runs."""

    seconds: list[float] = field(default_factory=list)
    cpu_seconds: float = 0.0
    """The CPU time of all of the process's threads, summed over all runs."""
    rounds: list[float] = field(default_factory=list)
    """The median time of each round."""


def wins_beyond_noise(rival: Sequence[float], incumbent: Sequence[float]) -> bool:
    """Returns whether `rival` is clearly faster than `incumbent`, given their times per round."""
    losses = sum(new >= old for new, old in zip(rival, incumbent, strict=True))
    return losses <= 1 and median(rival) < _WORTHWHILE * median(incumbent)


def time_interleaved(
    runs: Mapping[K, Callable[[], object]],
    seconds: float,
    tick: Callable[[float], None] = lambda _: None,
    rounds: int = _ROUNDS,
) -> dict[K, Samples]:
    """Times each function in `runs` for `seconds` in total, in alternating rounds.

    After each function's turn, `tick` is called with that turn's fraction of the total work.
    """
    samples = {key: Samples() for key in runs}
    for _ in range(rounds):
        for key, run in runs.items():
            cpu_start, end = time.process_time(), time.perf_counter() + seconds / rounds
            first = len(samples[key].seconds)
            while True:
                start = time.perf_counter()
                run()
                samples[key].seconds.append(time.perf_counter() - start)
                if time.perf_counter() >= end:
                    break
            samples[key].cpu_seconds += time.process_time() - cpu_start
            samples[key].rounds.append(median(samples[key].seconds[first:]))
            time.sleep(_PARKING_SECONDS)  # XNNPACK's threads spin for a while after a run
            tick(1 / (rounds * len(runs)))
    return samples


def runs_a_second(submit: Callable[[], "Future[Any]"], in_flight: int, seconds: float) -> float:
    """Measures throughput, by submitting a new run as soon as the oldest has finished."""
    submit().result()
    start, count = time.perf_counter(), 0
    pending = deque(submit() for _ in range(in_flight))
    while pending:
        pending.popleft().result()
        count += 1
        if time.perf_counter() < start + seconds:
            pending.append(submit())
    return count / (time.perf_counter() - start)
