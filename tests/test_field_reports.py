"""A test for each kind of fault that users have reported in other GPU delegates."""

import collections
import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from kit.data import convolution, small_network, tensor, values, weights_for
from kit.models import RELU6, SAME, VALID, Graph, build, const, result, single
from support.gl import device, spy
from support.processes import python
from support.running import assert_close, check, delegated, invoke, reference, refusal, run
from tflite_gl import GLDelegate
from tflite_gl.runtime import programs
from tflite_gl.visitors import VISITORS


@pytest.mark.parametrize("small", [(1, 10, 1), (3,)])
@pytest.mark.parametrize("order", [1, -1])
def test_broadcast_with_the_smaller_operand_first(small, order):
    check(single("MUL", *[values(small), values((1, 10, 3))][::order]))


def test_broadcast_along_channels_fills_every_lane():
    check(single("ADD", values((8, 1)), values((8, 16))))


def test_a_result_that_is_also_an_operand_is_not_overwritten():
    graph = Graph()
    total = graph.op("ADD", tensor((4, 8)), values((4, 8), seed=1))
    graph.outputs = [total, graph.op("SUM", total, [1])]
    check(graph)


@pytest.mark.parametrize("after_convolution", [False, True])
def test_half_float_sums_do_not_overflow(after_convolution):
    graph, x = Graph(), tensor((1, 112, 112, 32))
    x.data[...] = 8
    if after_convolution:
        identity = const(np.eye(32, dtype=np.float32).reshape(32, 1, 1, 32))
        x = graph.op("CONV_2D", x, identity, const(np.zeros(32, np.float32)), strideW=1, strideH=1)
    total = graph.op("SUM", x, [1, 2])
    graph.outputs = [graph.op("MUL", total, const(1e-3, np.float32)), graph.op("SQRT", total)]
    check(graph, precision="fp16")


def test_channels_that_are_not_a_multiple_of_four_with_no_bias():
    x, weights = values((1, 3, 3, 4)), values((2, 1, 1, 4))
    graph = single("CONV_2D", x, const(weights), None, strideW=1, strideH=1)
    check(graph, expected=[x @ weights[:, 0, 0].T])


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("padding", [SAME, VALID])
def test_transposed_convolution_places_its_padding(size, stride, padding):
    x = tensor((1, 4, 5, 3))
    sides = [n * stride if padding == SAME else (n - 1) * stride + size for n in (4, 5)]
    weights, _ = weights_for(x, (2, size, size, 3))
    options = {"padding": padding, "strideW": stride, "strideH": stride}
    check(single("TRANSPOSE_CONV", [1, *sides, 2], weights, x, out=result(), **options))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_batch_of_four_different_images(dtype):
    check(small_network((4, 9, 7, 3), dtype))


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_far_from_zero_is_no_nan(approximate):
    x = np.float32([-13.24, 13.24, -100, 100])
    check(single("GELU", x, approximate=approximate), expected=[np.maximum(x, 0)])


def test_one_dynamic_tensor_does_not_refuse_the_whole_model():
    graph = Graph()
    x = convolution(graph, tensor((1, 4, 4, 3)), 3, 6)
    graph.op("TANH", graph.op("RESHAPE", x, np.int32([8, 12])))
    assert "2 of 3 nodes on the GPU" in refusal(graph)
    interpreter = delegated(graph, strict=False)
    for shape in ([8, 12], [3, 32], [96, 1]):
        feeds = [graph.feeds[0], np.int32(shape)]
        assert_close(run(interpreter, feeds), run(reference(graph), feeds))


def test_resizing_the_input_and_back():
    graph = Graph()
    convolution(graph, tensor((1, 416, 224, 4)), 4, 4)
    interpreter = delegated(graph)
    for shape in ((1, 416, 224, 4), (1, 224, 416, 4), (1, 416, 224, 4)):
        assert_close(run(interpreter, [values(shape)]), run(reference(graph), [values(shape)]))


def test_rank_5():
    graph = Graph()
    x = graph.op("RESHAPE", tensor((6, 20)), [2, 3, 1, 4, 5])
    graph.op("DIV", graph.op("ADD", x, values((1, 3, 2, 1, 5))), values((2, 1, 1, 4, 1), low=1))
    check(graph)


def test_an_op_version_is_handled_or_refused(monkeypatch):
    x = tensor((1, 4, 5, 3))
    weights, bias = weights_for(x, (2, 3, 3, 3))
    options = {"strideW": 2, "strideH": 2, "fusedActivationFunction": RELU6, "version": 4}
    graph = single("TRANSPOSE_CONV", [1, 8, 10, 2], weights, x, bias, out=result(), **options)
    check(graph)
    monkeypatch.setitem(
        VISITORS, "TRANSPOSE_CONV", replace(VISITORS["TRANSPOSE_CONV"], max_version=3)
    )
    assert "version 4 is not supported" in refusal(graph)


def test_a_claimed_strided_slice_does_not_fail():
    check(
        single(
            "STRIDED_SLICE", values((4, 7, 6)), [-3, -6, 0], [0, 7, 6], [1, 2, 2], shrinkAxisMask=1
        )
    )


def test_half_float_weights_feed_a_gpu_node_and_a_cpu_node():
    graph, x = Graph(), tensor((2, 6))
    weights = graph.op("DEQUANTIZE", const(values((2, 6), "float16")), out=result(shape=(2, 6)))
    graph.outputs = [graph.op("ADD", x, weights), graph.op("FULLY_CONNECTED", x, weights, None)]
    assert "2 of 3 nodes on the GPU" in refusal(graph, exclude="FULLY_CONNECTED")


def test_a_whole_model_keeps_to_the_minimum_limits(monkeypatch):
    calls = spy(monkeypatch, "DispatchCompute", "BindImageTexture", "TexStorage2D", "ActiveTexture")
    graph = small_network((1, 700, 3100, 3))
    # The CPU's running float32 sum of two million values is no oracle, so this stops before it.
    graph.ops = graph.ops[:4]
    check(graph, limits="minimum")
    largest = collections.defaultdict(int)
    for name, arguments in calls:
        largest[name] = max(
            largest[name], *arguments[3:5] if name == "TexStorage2D" else arguments[:1]
        )
    assert 0 < largest["DispatchCompute"] <= 65535
    assert 0 < largest["TexStorage2D"] <= 2048
    assert largest["BindImageTexture"] < 4


def test_two_signatures_that_share_weights_are_called_in_turn():
    graphs, filters = [Graph(), Graph()], weights_for(tensor((1,)), (4, 6))
    for graph, last, rows in zip(graphs, ("TANH", "RELU"), (2, 5), strict=True):
        graph.op(last, graph.op("FULLY_CONNECTED", tensor((rows, 6)), *filters))
    content, delegate = build(graphs, {"first": 0, "second": 1}), GLDelegate(strict=True)
    ours, theirs = delegated(content, delegate), reference(content)
    for turn in range(4):
        key, x = ("first", "second")[turn % 2], values((2 + turn, 6), seed=turn)
        assert_close(*([each.get_signature_runner(key)(x0=x)["y0"]] for each in (ours, theirs)))
    assert delegate.report().count("2 of 2 nodes on the GPU") == 2


def test_build_invoke_and_free_on_three_threads():
    graph, held = small_network(), []

    def on_a_new_thread(action):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(action).result(timeout=120)

    on_a_new_thread(lambda: held.append(delegated(graph)))
    actual = on_a_new_thread(lambda: run(held[0], graph.feeds))
    on_a_new_thread(lambda: (held.clear(), gc.collect()))
    assert_close(actual, run(reference(graph), graph.feeds))


def test_an_older_interpreter_works_before_and_after_a_newer_one_goes():
    graph = small_network()
    older, newer = delegated(graph), delegated(small_network((2, 5, 5, 3)))
    expected = run(reference(graph), graph.feeds)
    newer.allocate_tensors()
    assert_close(run(older, graph.feeds), expected)
    del newer
    gc.collect()
    assert_close(invoke(older, graph.feeds), expected)


def test_a_forked_child_gets_an_error_that_names_the_remedy():
    printed = python("""
        import os, sys
        warnings.simplefilter("ignore", DeprecationWarning)
        graph = small_network()
        interpreter = delegated(graph)
        expected = run(interpreter, graph.feeds)
        if not os.fork():
            for action in (interpreter.invoke, GLDelegate):
                try:
                    action()
                except (RuntimeError, ValueError) as error:
                    print(error)
            del interpreter, action
            sys.exit()
        assert os.wait()[1] == 0
        assert_close(invoke(interpreter, graph.feeds), expected)
    """)
    assert printed.count("made by fork") == printed.count("'spawn' or 'forkserver'") == 2


def test_exit_with_a_global_interpreter_and_its_view():
    python("""
        graph = with_cpu_node()
        interpreter = delegated(graph, strict=False)
        run(interpreter, graph.feeds)
        view = interpreter.tensor(0)()
    """)


def test_memory_stays_flat_over_200_interpreters_and_10000_invokes():
    printed = python("""
        import os
        from support.gl import live_objects
        graph = Graph()
        convolution(graph, tensor((1, 8, 8, 64)), 64, 64, size=1)
        content = graph.build()
        def measure(cycles, invokes):
            for _ in range(cycles):
                interpreter = delegated(content)
                run(interpreter, graph.feeds)
            for _ in range(invokes):
                interpreter.invoke()
            del interpreter
            objects, pages = live_objects(), int(open("/proc/self/statm").read().split()[1])
            return objects, pages * os.sysconf("SC_PAGE_SIZE")
        before, after = measure(30, 100), measure(200, 10_000)
        print(after[0] - before[0], after[1] - before[1])
    """)
    objects, memory = map(int, printed.split())
    assert objects == 0
    assert memory < 2 * 2**20


@pytest.mark.parametrize("change", ["nothing", "driver", "option", "damage", "swap", "unwritable"])
def test_a_stale_cache_costs_a_recompile_and_nothing_else(change, tmp_path, monkeypatch):
    def compiles(folder=tmp_path, **options):
        with monkeypatch.context() as patch:
            patch.setitem(programs._RECENT, device(), collections.OrderedDict())
            calls = spy(patch, "CompileShader")
            check(small_network(), tolerance=2e-3, cache_dir=folder, **options)
        return len(calls)

    everything, files = compiles(), sorted(tmp_path.glob("programs/*"))
    assert len(files) == everything > 1
    contents = [file.read_bytes() for file in files]
    if change == "nothing":
        assert compiles() == 0
    elif change == "option":
        assert compiles(precision="fp16") > 0
    elif change == "unwritable":
        assert compiles(files[0] / "below a file") == everything
    else:
        damaged = [c[:-9] + bytes([c[-9] ^ 1]) + c[-8:] for c in contents]
        replacements = {"damage": damaged, "swap": contents[1:] + contents[:1]}.get(
            change, contents
        )
        for file, content in zip(files, replacements, strict=True):
            file.write_bytes(content)
        if change == "driver":
            monkeypatch.setattr(device(), "version", "OpenGL ES 3.2 the next release")
        assert (compiles(), compiles()) == (everything, 0)
