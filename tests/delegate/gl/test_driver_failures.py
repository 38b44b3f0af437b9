"""A failing driver gives an error with the cause, and never a stale output."""

import collections

import pytest

from kit.data import small_network, tensor, values
from kit.models import single
from support.families import FAMILIES, forced_family
from support.gl import device, spy
from support.processes import python
from support.running import (
    assert_close,
    check,
    delegated,
    dispatches,
    invoke,
    plans,
    reference,
    run,
)
from tflite_gl import GLDelegate
from tflite_gl.gl import enums
from tflite_gl.gl.device import Device
from tflite_gl.kernels.codegen.shader import Shader
from tflite_gl.runtime import programs
from tflite_gl.runtime.plan import Plan


def failing_after(monkeypatch, name, code):
    """Makes the GL call `name` set an error flag, whenever the returned list is not empty."""
    gl, armed, flags = device().gl, [], []
    function, get_error = getattr(gl, name), gl.GetError

    def failing(*arguments):
        flags[:] = [code] if armed else flags
        return function(*arguments)

    monkeypatch.setattr(gl, name, failing)
    monkeypatch.setattr(gl, "GetError", lambda: flags.pop() if flags else get_error())
    return armed


@pytest.mark.parametrize("name", ["TexStorage2D", "BufferData", "DispatchCompute"])
def test_out_of_memory_is_an_error_and_a_later_try_works(monkeypatch, name):
    armed, graph = failing_after(monkeypatch, name, enums.OUT_OF_MEMORY), small_network()
    interpreter = delegated(graph)
    armed.append(True)
    with pytest.raises(RuntimeError, match="the GPU is out of memory while"):
        run(interpreter, graph.feeds)
    armed.clear()
    assert_close(run(interpreter, graph.feeds), run(reference(graph), graph.feeds))


def test_a_failed_compile_gives_the_drivers_message(monkeypatch):
    monkeypatch.setitem(programs._RECENT, device(), collections.OrderedDict())
    monkeypatch.setattr(
        Shader, "source", lambda *_, **__: "#version 310 es\nvoid main() { nonsense(); }"
    )
    interpreter = delegated(single("TANH", tensor((3,))), cache_dir=None)
    with pytest.raises(RuntimeError, match=r"a shader failed to compile.*nonsense"):
        interpreter.allocate_tensors()


def test_a_lost_context_stays_an_error_and_a_new_delegate_gets_a_new_one():
    printed = python("""
        from support.gl import device
        from tflite_gl.gl import enums
        graph = small_network()
        interpreter = delegated(graph)
        run(interpreter, graph.feeds)
        flags = [enums.CONTEXT_LOST]
        lost = device().gl
        lost.GetError = lambda: flags.pop() if flags else 0
        for _ in range(2):
            try:
                interpreter.invoke()
            except RuntimeError as error:
                print(str(error).splitlines()[0])
        check(graph)
        assert device().gl is not lost
    """)
    assert printed.count("the OpenGL context was lost") == 2


def test_a_reset_that_only_its_status_shows_is_an_error():
    printed = python("""
        from support.gl import device
        graph = small_network()
        interpreter = delegated(graph)
        run(interpreter, graph.feeds)
        assert device().gl.reset_status
        device().gl.reset_status = lambda: 0x8253  # GL_GUILTY_CONTEXT_RESET
        try:
            interpreter.invoke()
        except RuntimeError as error:
            print(error)
    """)
    assert "the GPU was reset" in printed


@pytest.mark.parametrize("family", ["Mali", "Raspberry Pi", "unknown"])
def test_any_dispatch_that_the_driver_drops_in_silence_is_an_error(monkeypatch, family):
    gl, fates, graph = device().gl, [], small_network()
    dispatch = gl.DispatchCompute
    monkeypatch.setattr(gl, "DispatchCompute", lambda *at: fates.pop() or dispatch(*at))
    with forced_family(family):
        delegate = GLDelegate()
    interpreter = delegated(graph, delegate)
    interpreter.allocate_tensors()
    count = len(plans(delegate)[0].dispatches)
    for dropped in (range(count), *([place] for place in range(count))):
        fates[:] = [place in dropped for place in range(count)]
        with pytest.raises(RuntimeError, match="did not finish the run"):
            invoke(interpreter, graph.feeds)
    fates[:] = [False] * count
    assert_close(invoke(interpreter, graph.feeds), run(reference(graph), graph.feeds))


def test_other_families_pay_nothing_for_that():
    with forced_family("NVIDIA"):
        sources = [each.shader.source(desktop=False) for each in dispatches(small_network())]
    assert not any("atomicAdd" in source for source in sources)


def test_qualcomms_driver_gets_a_flush_after_each_dispatch(monkeypatch):
    calls = spy(monkeypatch, "DispatchCompute", "Flush")
    with forced_family("Adreno"):
        check(small_network())
    assert "DispatchCompute DispatchCompute" not in " ".join(name for name, _ in calls)


def test_arms_driver_gets_a_first_clear(monkeypatch):
    calls = spy(monkeypatch, "Clear")
    monkeypatch.setattr("tflite_gl.gl.device.family_of", lambda *_: FAMILIES["Mali"])
    Device(device().context)
    assert calls == [("Clear", (enums.COLOR_BUFFER_BIT,))]


def test_every_compilation_starts_before_any_is_checked(monkeypatch):
    monkeypatch.setitem(programs._RECENT, device(), collections.OrderedDict())
    calls = spy(monkeypatch, "LinkProgram", "GetProgramiv", "GetShaderiv")
    delegated(small_network(), cache_dir=None).allocate_tensors()
    names = [name for name, _ in calls]
    assert names.index("GetProgramiv") == names.count("LinkProgram") > 3


@pytest.mark.parametrize("message", ["100%s %n sure", "größe " * 400])
def test_any_exception_in_a_callback_reaches_the_user(monkeypatch, message):
    interpreter, feeds = delegated(single("TANH", tensor((3,)))), [values((3,))]
    expected = run(interpreter, feeds)

    def fail(*_):
        raise ZeroDivisionError(message)

    with monkeypatch.context() as patch:
        patch.setattr(Plan, "run", fail)
        with pytest.raises(RuntimeError) as caught:
            interpreter.invoke()
    assert f"ZeroDivisionError: {message[:100]}" in str(caught.value)
    assert_close(invoke(interpreter, feeds), expected)
