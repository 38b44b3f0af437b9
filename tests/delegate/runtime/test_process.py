"""Tests threads, object lifetimes, fork and Ctrl-C."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.data import small_network, values
from support.gl import live_objects
from support.processes import python
from support.running import assert_close, delegated, invoke, reference, run
from tflite_gl import GLDelegate


@pytest.mark.parametrize("shared", [False, True])
def test_interpreters_run_at_once_on_many_threads(shared):
    content, delegate = small_network().build(), GLDelegate(strict=True) if shared else None
    together = threading.Barrier(4)

    def work(seed):
        feeds = [values((1, 8 + seed, 9, 3), seed=seed)]
        expected = run(reference(content), feeds)
        together.wait()
        interpreter = delegated(content, delegate)
        for _ in range(20):
            assert_close(run(interpreter, feeds), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_gl_objects_go_with_their_interpreter_and_not_with_the_delegate():
    gc.collect()
    delegate, graph, before = GLDelegate(), small_network(), live_objects()
    gc.disable()
    try:
        interpreter = delegated(graph, delegate)
        run(interpreter, graph.feeds)
        assert live_objects() > before
        del interpreter
        assert live_objects() == before
    finally:
        gc.enable()


def test_objects_can_be_dropped_in_any_order():
    orders = list(itertools.permutations(["delegate", "interpreter", "view"]))
    python(f"""
        import gc
        graph = with_cpu_node()
        for order in {orders}:
            held = {{"delegate": GLDelegate()}}
            held["interpreter"] = delegated(graph, held["delegate"])
            (expected,) = run(held["interpreter"], graph.feeds)
            index = held["interpreter"].get_output_details()[0]["index"]
            held["view"] = held["interpreter"].tensor(index)()
            for name in order:
                assert "view" not in held or (held["view"] == expected).all()
                del held[name]
                gc.collect()
    """)


def test_exit_is_quiet_while_a_daemon_thread_invokes():
    python("""
        import threading, time
        graph = small_network((1, 96, 96, 3))
        interpreter = delegated(graph)
        run(interpreter, graph.feeds)
        def forever():
            while True:
                interpreter.invoke()
        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.2)
    """)


def test_an_exit_handler_can_still_invoke():
    printed = python("""
        import atexit
        atexit.register(lambda: print(invoke(interpreter, graph.feeds)[0].shape))
        graph = small_network()
        interpreter = delegated(graph)
        interpreter.allocate_tensors()
    """)
    assert printed == "(1, 5)\n"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_children_that_start_afresh_work(method):
    printed = python(f"""
        import multiprocessing
        check(small_network())
        code = "import warnings; warnings.simplefilter('ignore'); "
        code += "from kit import data; from support import running; "
        code += "running.check(data.small_network())"
        child = multiprocessing.get_context("{method}").Process(target=exec, args=(code,))
        child.start()
        child.join()
        print(child.exitcode)
    """)
    assert printed == "0\n"


def test_a_fork_before_the_first_delegate_works():
    printed = python("""
        import os
        if not os.fork():
            check(small_network())
            os._exit(0)
        print(os.wait()[1])
    """)
    assert printed == "0\n"


@pytest.mark.parametrize("where", ["GPU", "CPU"])
def test_ctrl_c_makes_invoke_raise_and_leaves_the_interpreter_usable(where):
    printed = python(f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        graph, x = Graph(), tensor((1, 96, 96, 32))
        for seed in range(4):
            x = convolution(graph, x, 32, 32, seed=seed)
        graph.op("TANH", x)
        delegate = GLDelegate(exclude="CONV_2D" if "{where}" == "CPU" else ())
        slow = runtime.OpResolverType.BUILTIN_REF
        interpreter = Interpreter(
            model_content=graph.build(),
            experimental_delegates=[delegate],
            experimental_op_resolver_type=slow,
        )
        expected, messages = run(interpreter, graph.feeds), set()
        for _ in range(3):
            threading.Timer(0.015, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                while True:
                    interpreter.invoke()
            except RuntimeError as error:
                messages.add(str(error).splitlines()[0])
            except KeyboardInterrupt:
                pass  # it came between two calls
        print(*messages)
        assert_close(invoke(interpreter, graph.feeds), expected)
    """)
    assert printed.strip() == "tflite-gl: KeyboardInterrupt"


def test_other_threads_run_while_an_invoke_waits():
    graph, ticks, done = small_network((1, 400, 400, 3)), [], threading.Event()
    interpreter = delegated(graph)
    run(interpreter, graph.feeds)

    def tick():
        while not done.wait(0.0005):
            ticks.append(1)

    thread = threading.Thread(target=tick)
    thread.start()
    before = len(ticks)
    invoke(interpreter, graph.feeds)
    during = len(ticks) - before
    done.set()
    thread.join()
    assert during > 0
