"""Tests the workarounds for drivers whose timer queries or fence timeouts misbehave."""

import time

import pytest

from support.gl import device, spy
from tflite_gl.gl import enums
from tflite_gl.gl.device import Device
from tflite_gl.runtime.profiler import Profiler


@pytest.mark.parametrize(
    ("renderer", "waits"),
    [
        ("Mesa Intel(R) Xe Graphics (TGL GT2)", True),
        ("Mesa Intel(R) HD Graphics 4600 (HSW GT2)", True),
        ("Intel(R) UHD Graphics 620", False),
        ("AMD Radeon 780M (radeonsi, phoenix)", False),
    ],
)
def test_dispatches_are_timed_by_the_clock_on_mesas_intel_drivers(monkeypatch, renderer, waits):
    gl, record = device().gl, type("Record", (), {})()
    string = gl.string
    monkeypatch.setattr(
        gl, "string", lambda key: renderer if key == enums.RENDERER else string(key)
    )
    profiler = Profiler(Device(device().context))
    calls = spy(monkeypatch, "BeginQuery", "Finish")
    device().context.run(lambda: (profiler.replay([[]], [record]), profiler.collect()))
    assert {name for name, _ in calls} == {"Finish" if waits else "BeginQuery"}
    assert record.seconds >= 0


def test_a_driver_that_waits_only_whole_milliseconds_is_not_polled_in_a_spin(monkeypatch):
    context, timeouts = device().context, []
    wait = context.gl.ClientWaitSync

    def as_on_wsl2(fence, flags, nanoseconds):
        timeouts.append(nanoseconds)
        if len(timeouts) < 30:
            if milliseconds := nanoseconds // 10**6:
                time.sleep(milliseconds / 1000)
            return enums.TIMEOUT_EXPIRED
        return wait(fence, flags, nanoseconds)

    monkeypatch.setattr(context, "_fence_timeout", context._fence_timeout)
    monkeypatch.setattr(context.gl, "ClientWaitSync", as_on_wsl2)
    context.run_fenced(lambda: lambda: None)
    assert set(timeouts[10:30]) == {10**6}
