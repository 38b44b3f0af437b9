"""A caller may borrow the context from the GL thread, but only where nobody can notice."""

import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.data import small_network, tensor, values
from kit.models import Graph, build, result
from support.families import forced_family
from support.gl import EGL, GL, device, host_context, spy
from support.processes import python
from support.recurrent import lstm
from support.running import assert_close, delegated, invoke, reference, run
from tflite_gl.gl import enums


def is_borrowed(monkeypatch, graph):
    """Returns whether the caller's thread makes the fence of any of a few runs."""
    gl, threads, interpreter = device().gl, set(), delegated(graph)
    interpreter.allocate_tensors()
    make_fence = gl.FenceSync

    def recording(*arguments):
        threads.add(threading.current_thread())
        return make_fence(*arguments)

    monkeypatch.setattr(gl, "FenceSync", recording)
    for _ in range(20):
        interpreter.invoke()
    return threading.current_thread() in threads


def on_a_worker(function, *arguments):
    """Calls a function where the test runner's signal handlers do not matter."""
    with ThreadPoolExecutor(1) as worker:
        return worker.submit(function, *arguments).result()


def test_a_caller_runs_its_own_job_and_is_left_without_a_context(monkeypatch):
    def borrow():
        return is_borrowed(monkeypatch, small_network()), bool(EGL.eglGetCurrentContext())

    assert on_a_worker(borrow) == (True, False)


def test_a_caller_with_a_context_of_its_own_keeps_it(monkeypatch):
    def borrow():
        with host_context():
            GL.glBindTexture(GL.GL_TEXTURE_2D, texture := GL.glGenTextures(1))
            return is_borrowed(monkeypatch, small_network()), bool(GL.glIsTexture(texture))

    assert on_a_worker(borrow) == (False, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_no_signal_handler_can_run_between_two_calls(monkeypatch, number):
    previous = signal.signal(number, lambda *_: None)
    try:
        assert not is_borrowed(monkeypatch, small_network())
    finally:
        signal.signal(number, previous)


def with_a_variable():
    graph, x = Graph(), tensor((2, 3))
    handle = graph.op("VAR_HANDLE", out=result("resource"), sharedName="v")
    graph.outputs = [graph.op("TANH", x, out=x.like(shape=(2, 3)))]
    graph.op("ASSIGN_VARIABLE", handle, graph.outputs[0], out=[])
    return build([graph])


@pytest.mark.parametrize(
    "model", [with_a_variable, lambda: lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32")]
)
def test_ctrl_c_cannot_land_in_a_run_that_changes_the_models_state(monkeypatch, model):
    assert not on_a_worker(is_borrowed, monkeypatch, model())


def interrupted(function, moment):
    """Calls a function, with Ctrl-C at the given call or return. Returns whether that came."""
    moments = itertools.count()

    def interrupt(frame, event, _):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        function()
    except RuntimeError as error:
        if "KeyboardInterrupt" not in str(error):
            raise
        return True
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("family", ["software", "AMD"])
def test_after_ctrl_c_at_any_moment_every_model_still_answers_rightly(monkeypatch, family):
    # Through a Python function, each dispatch is a moment too.
    spy(monkeypatch, "DispatchCompute")
    graphs = [small_network(), small_network((1, 14, 9, 3))]
    with forced_family(family):
        first, second = interpreters = [delegated(graph) for graph in graphs]
    for interpreter, graph in zip(interpreters, graphs, strict=True):
        run(interpreter, graph.feeds)
    expected = [run(reference(graph), graph.feeds) for graph in graphs]

    def interrupt_everywhere():
        for moment in itertools.count():
            first.set_tensor(first.get_input_details()[0]["index"], values((1, 12, 10, 3), seed=9))
            if not interrupted(first.invoke, moment):
                break
            assert not EGL.eglGetCurrentContext()
            assert_close(invoke(first, graphs[0].feeds), expected[0])
            assert_close(invoke(second, graphs[1].feeds), expected[1])
        return moment

    assert on_a_worker(interrupt_everywhere) > 50


def test_other_jobs_run_while_a_caller_waits_for_its_fence(monkeypatch):
    context, other_ran, collectors = device().context, threading.Event(), []
    wait, is_waiting = context.gl.ClientWaitSync, threading.Event()

    def slow_gpu(*arguments):
        is_waiting.set()
        return wait(*arguments) if other_ran.wait(0.001) else enums.TIMEOUT_EXPIRED

    def collect():
        collectors.append(threading.current_thread().name)

    monkeypatch.setattr(context.gl, "ClientWaitSync", slow_gpu)
    with ThreadPoolExecutor(1) as worker:
        waiting = worker.submit(context.run_fenced, lambda: collect, is_interruptible=True)
        is_waiting.wait()
        context.run(other_ran.set)
        waiting.result()
    assert collectors == ["tflite-gl"]


def test_the_context_survives_a_library_that_terminates_its_display():
    python("""
        from tflite_gl.gl import egl, native
        graph, library = small_network(), native.EGL()
        interpreter = delegated(graph)
        expected = run(interpreter, graph.feeds)
        devices = [(egl._PLATFORM_DEVICE, each) for each in egl._devices(library)]
        for platform, device in [(egl._PLATFORM_SURFACELESS, None), *devices]:
            display = library.call("GetPlatformDisplayEXT", platform, device, None)
            library.call("Initialize", display, None, None)
            library.call("Terminate", display)
        assert_close(invoke(interpreter, graph.feeds), expected)
    """)
