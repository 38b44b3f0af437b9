"""Times each dispatch of a run."""

import time

from tflite_gl.gl import enums
from tflite_gl.gl.device import Device
from tflite_gl.gl.objects import Command, TimerQuery, replay
from tflite_gl.runtime.records import DispatchRecord


class Profiler:
    """Times dispatches with timer queries or, where those do not work, by waiting after each."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: list[TimerQuery] = []
        self._pending: list[tuple[TimerQuery, DispatchRecord]] = []

    def replay(self, dispatches: list[list[Command]], records: list[DispatchRecord]) -> None:
        device = self._device
        for commands, record in zip(dispatches, records, strict=False):
            if device.can_time_dispatches:
                query = self._idle.pop() if self._idle else TimerQuery(device.context)
                replay(query.around(commands))
                self._pending.append((query, record))
            else:
                device.gl.Finish()
                start = time.perf_counter()
                replay(commands)
                device.gl.Finish()
                record.seconds = time.perf_counter() - start

    def collect(self) -> None:
        pending, self._pending = self._pending, []
        times = [query.seconds() for query, _ in pending]
        self._idle += (query for query, _ in pending)
        # The times are invalid if the GPU's clock changed during the run.
        if pending and (
            self._device.desktop or not self._device.gl.integer(enums.GPU_DISJOINT_EXT)
        ):
            for (_, record), seconds in zip(pending, times, strict=True):
                record.seconds = seconds
