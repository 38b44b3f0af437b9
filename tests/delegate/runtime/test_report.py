"""Tests the text of the delegate's report."""

import re

from kit.data import tensor
from kit.models import Graph, result, single
from support.running import delegated
from tflite_gl import GLDelegate


def test_it_counts_the_waits_and_bytes_of_an_invoke():
    graph, delegate, shape = Graph(), GLDelegate(exclude="NEG"), (256, 256)
    graph.op("ABS", graph.op("NEG", graph.op("TANH", tensor(shape)), out=result(shape=shape)))
    interpreter = delegated(graph, delegate)
    interpreter.allocate_tensors()
    assert "Each invoke: 2 waits, 512.0 KiB to the GPU and 512.0 KiB back" in delegate.report()


def test_a_model_in_many_pieces_fits_a_screen_and_every_node_is_counted():
    graph, x, delegate = Graph(), tensor((2, 3)), GLDelegate(exclude="NEG")
    for _ in range(50):
        x = graph.op("NEG", graph.op("TANH", x, out=result(shape=(2, 3))), out=result(shape=(2, 3)))
    interpreter = delegated(graph, delegate)
    interpreter.allocate_tensors()
    report = delegate.report()
    assert len(report.splitlines()) < 24
    assert "50 of 100 nodes on the GPU, in 50 partitions" in report
    assert "48 more partitions, with 48 dispatches" in report
    assert "NEG (node 1) and 49 like it: it is excluded" in report


def test_a_models_text_is_printed_as_text():
    delegate = GLDelegate()
    delegated(single("Evil\x1b[2J\nop", tensor((2,)), custom=b""), delegate)
    assert r"Evil\x1b[2J\nop (node 0)" in delegate.report()
    assert not re.search("\x1b|^op", delegate.report(), re.MULTILINE)
