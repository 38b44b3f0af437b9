"""The cache of verdicts and schedules saves work, and changes no answer."""

import json

import numpy as np
import pytest

from kit.data import convolution, small_network, tensor, values, with_cpu_node
from kit.models import Graph, const, result, single
from support.decoders import summing_decoder
from support.processes import python, saved
from support.running import Interpreter, assert_close, delegated, reference, run
from tflite_gl import GLDelegate
from tflite_gl.compiler import scheduling
from tflite_gl.compiler.claiming import verdicts
from tflite_gl.runtime import compilation
from tflite_gl.runtime.serialization import deserialize, serialize

pytestmark = pytest.mark.cached_schedules


@pytest.fixture
def compiled(monkeypatch):
    """The stages that have run."""
    stages = []

    def watch(module, name):
        stage = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: stages.append(name) or stage(*given))

    watch(verdicts, "judge_model")
    watch(scheduling, "make_schedule")
    return stages


def is_right(graph, cache, **options):
    actual = run(delegated(graph, GLDelegate(cache_dir=cache, **options)), graph.feeds)
    assert_close(actual, run(reference(graph), graph.feeds))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_second_start_compiles_nothing(dtype, tmp_path, compiled):
    for _ in range(2):
        is_right(small_network(dtype=dtype), tmp_path)
    assert compiled == ["judge_model", "make_schedule"]


def test_a_warm_start_does_not_even_import_the_compiler(tmp_path):
    model = saved(small_network(), str(tmp_path / "model.tflite"))
    code = f"""
import sys, warnings
warnings.simplefilter("ignore")
from tflite_gl import GLDelegate
from {Interpreter.__module__} import Interpreter
delegate = GLDelegate(cache_dir={str(tmp_path)!r})
Interpreter({model!r}, experimental_delegates=[delegate]).allocate_tensors()
print(any(f"tflite_gl.{{name}}" in sys.modules for name in ("visitors", "compiler.passes")))
"""
    assert [python(code, prelude="") for _ in range(2)] == ["True\n", "False\n"]


def layer(seed):
    graph = Graph()
    convolution(graph, tensor((1, 2, 2, 128)), 128, 160, size=1)
    graph.ops[0].inputs[1].data *= seed
    # So small that it is folded into the schedule.
    graph.op("MUL", graph.ops[0].outputs[0], graph.op("REDUCE_MAX", graph.ops[0].inputs[1], [0, 3]))
    return graph


LIKE_MODELS = {
    "a small constant": lambda n: single("ADD", tensor((2, 3)), const(n, np.float32)),
    "large weights": layer,
    "an option": lambda n: single("LEAKY_RELU", tensor((2, 3)), alpha=n / 10),
    "a scale": lambda n: single("DEQUANTIZE", tensor((5,), "int8", scale=n), out=result()),
    "a shape": lambda n: single("NEG", tensor((2, n))),
}


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("difference", LIKE_MODELS)
def test_models_that_differ_in_one_thing_share_nothing(difference, as_file, tmp_path):
    for number in (1, 2):
        graph, delegate = LIKE_MODELS[difference](number), GLDelegate(cache_dir=tmp_path)
        (path := tmp_path / f"{number}.tflite").write_bytes(graph.build())
        source = {"model_path": str(path)} if as_file else {"model_content": graph.build()}
        ours = Interpreter(**source, experimental_delegates=[delegate])
        assert_close(run(ours, graph.feeds), run(reference(graph), graph.feeds))


@pytest.mark.parametrize(
    "options", [{"exclude": "SOFTMAX"}, {"limits": "minimum"}, {"precision": "fp16"}]
)
def test_options_have_schedules_of_their_own(options, tmp_path, compiled):
    graph = single("NEG", tensor((2, 3)))
    graph.op("SOFTMAX", graph.ops[0].outputs[0], beta=1.0)
    for own in ({}, options, {}, options):
        is_right(graph, tmp_path, **own)
    assert compiled.count("make_schedule") == 2


def test_each_shape_has_its_own_and_only_the_first_few_are_stored(tmp_path, compiled):
    graph = single("NEG", tensor((1, 3), signature=(-1, 3)))
    for _ in range(2):
        runner = (delegate := GLDelegate(cache_dir=tmp_path)).runner(delegated(graph, delegate))
        (name,) = (each["name"] for each in reference(graph).get_input_details())
        for rows in range(1, 11):
            x = values((rows, 3))
            np.testing.assert_array_equal(*runner.run(**{name: x}).values(), -x)
    assert compiled.count("make_schedule") == 10 + 2


def test_refusals_keep_their_reasons(tmp_path, compiled):
    reports = []
    for _ in range(2):
        interpreter = delegated(with_cpu_node(), delegate := GLDelegate(cache_dir=tmp_path))
        interpreter.allocate_tensors()
        reports.append(delegate.report())
    assert "On the CPU" in reports[0]
    assert (reports[1], compiled.count("judge_model")) == (reports[0], 1)


def test_runners_that_share_a_schedule_keep_their_own_state(tmp_path, compiled):
    delegate = GLDelegate(cache_dir=tmp_path)
    runners = [delegate.stateful_runner(delegated(summing_decoder(), delegate)) for _ in range(2)]
    for position in range(3):
        before = len(compiled)
        for token, runner in enumerate(runners, start=1):
            logits = runner.run("decode", tokens=[[token]], input_pos=[position])["logits"]
            assert logits.argmax() == token * (position + 1)
        assert len(compiled) - before <= (0 if position else 3)


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-1], lambda old: old[::-1]])
def test_damaged_files_are_made_again(damage, tmp_path, compiled):
    is_right(small_network(), tmp_path)
    for path in (tmp_path / "schedules").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        is_right(small_network(), tmp_path)
    assert compiled.count("make_schedule") == 2


def test_other_sources_use_none_of_them(tmp_path, compiled, monkeypatch):
    is_right(small_network(), tmp_path)
    monkeypatch.setattr(compilation, "code_fingerprint", lambda: "a later release")
    is_right(small_network(), tmp_path)
    assert compiled == ["judge_model", "make_schedule"] * 2


def test_the_folder_does_not_grow_without_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation, "_MAX_FILES", 5)
    for size in range(1, 6):
        is_right(single("NEG", tensor((size,))), tmp_path)
    assert len(list((tmp_path / "schedules").iterdir())) == 5


def test_values_keep_their_types_their_bits_and_their_identity():
    nan, shared = np.uint32(0xFFC00001).view(np.float32), [1]
    value = [(1,), (True,), (1.0,), -0.0, nan, b"\0", {"a": frozenset("xy")}, shared, shared]
    again = deserialize(serialize(value))
    assert repr(again[:6]) == repr(value[:6])
    assert (again[4].tobytes(), again[6]) == (nan.tobytes(), value[6])
    assert again[-1] is again[-2]


@pytest.mark.parametrize(
    "entry",
    [
        ["record", "os", "system"],
        ["record", "tflite_gl.kernels.layout", "band_bits"],
        ["record", "tflite_gl.kernels.logical.recipe", "ABC"],
        ["view", 0, 0, "O", [1], [8]],
    ],
)
def test_reading_makes_nothing_but_plain_data(entry):
    with pytest.raises((ValueError, TypeError)):
        deserialize(json.dumps([[entry], 0]).encode() + b"\0", arrays=[np.zeros(1)])
