"""The cache of verdicts and schedules saves work, and changes no answer."""

import json
import zlib

import numpy as np
import pytest

from kit.data import convolution, small_network, tensor, values, with_cpu_node
from kit.models import Graph, T, const, result, single
from support.decoders import summing_decoder
from support.families import forced_family
from support.gl import host_context, host_texture
from support.processes import python, saved
from support.runners import chain, passing, runner_of
from support.running import Interpreter, assert_close, delegated, reference, run
from tflite_gl import GLDelegate
from tflite_gl.compiler import scheduling
from tflite_gl.compiler.claiming import verdicts
from tflite_gl.compiler.specs import PartitionSpec
from tflite_gl.kernels.logical.constants import Stored
from tflite_gl.runtime import compilation
from tflite_gl.runtime.serialization import deserialize, serialize

pytestmark = pytest.mark.cached_schedules


@pytest.fixture
def compiled(monkeypatch):
    """Returns a list that records each compiler stage as it runs."""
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
    # This reads the weights as the model is compiled.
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


def test_many_partitions_do_not_each_list_the_folder(tmp_path, monkeypatch):
    prunings = []
    monkeypatch.setattr(compilation.Cache, "prune", lambda *_: prunings.append(1))
    graph = single("ABS", tensor((3,)))
    for _ in range(10):
        graph.op("ABS", graph.op("NEG", graph.ops[-1].outputs[0]))
    is_right(graph, tmp_path, exclude=["NEG"])
    assert len(list((tmp_path / "schedules").iterdir())) == 12
    assert len(prunings) == 1


def by_routing(number, cache):
    x, delegate = values((3, 4)), GLDelegate(cache_dir=cache)
    runner = runner_of(chain(x.shape, "NEG"), delegate, argmax=["y"] * number)
    assert_close([runner.run(x=x)["y"]], [np.int32(x.argmin(-1)) if number else -x])


def by_shape(number, cache):
    interpreter, x = delegated(chain((2,), "NEG"), cache_dir=cache), values((3 + number,))
    assert_close(run(interpreter, [x]), [-x])


def by_place(number, cache):
    graph = single("NEG", tensor((3,)))
    graph.op("ABS", graph.op("FLOOR", graph.op("EXP", graph.ops[0].outputs[0])))
    is_right(graph, cache, exclude=["FLOOR", "NEG" if number else "ABS"])


def by_folded_input(number, cache):
    """Runs a model whose first partition folds a shape, which the second takes as a constant."""
    graph, x = Graph(), tensor((2, 3), signature=(-1, 3))
    shape = graph.op("SHAPE", x, out=result("int32"), outType=2)
    total = graph.op("FLOOR", graph.op("SUM", x, [0, 1], out=result()))
    graph.outputs = [graph.op("FILL", shape, total, out=result())]
    feeds = [values((2 + number, 3)) + 5]
    actual = run(delegated(graph, GLDelegate(cache_dir=cache, exclude="FLOOR")), feeds)
    assert_close(actual, run(reference(graph), feeds))


def by_texture(number, cache):
    with host_context():
        delegate, x = GLDelegate(cache_dir=cache, context="current"), values((2, 3, 4))
        interpreter = delegated(chain((1, 2, 3, 4), "NEG"), delegate)
        interpreter.allocate_tensors()
        delegate.bind_input(interpreter.get_input_details()[0], host_texture(x), scale=1 + number)
        interpreter.invoke()
        assert_close([interpreter.get_tensor(1)[0]], [-x * (1 + number)])


PARTS_OF_THE_KEY = {
    "routing": by_routing,
    "inputs": by_shape,
    "place": by_place,
    "folded inputs": by_folded_input,
    "textures": by_texture,
}


@pytest.mark.parametrize("part", PARTS_OF_THE_KEY)
def test_each_part_of_the_key_keeps_two_schedules_apart(part, tmp_path, monkeypatch):
    check, key = PARTS_OF_THE_KEY[part], PartitionSpec.key
    for number in (0, 1, 0, 1):
        check(number, tmp_path / "whole")
    # Without that part, the second run gets the first one's schedule.
    left_out = {part, "outputs"} if part == "place" else {part}
    monkeypatch.setattr(PartitionSpec, "key", lambda s: key(s) | dict.fromkeys(left_out))
    with pytest.raises((AssertionError, RuntimeError, ValueError, KeyError)):  # noqa: PT012
        for number in (0, 1):
            check(number, tmp_path / "partial")


def test_each_family_and_tuning_has_schedules_of_its_own(tmp_path, compiled):
    for family, tuning in [("Mali", {}), ("AMD", {}), ("AMD", {"group_size": 16})] * 2:
        with forced_family(family, **tuning):
            is_right(small_network(), tmp_path)
    assert compiled.count("make_schedule") == 3


def test_each_kind_of_frame_input_has_a_schedule_of_its_own(tmp_path, compiled):
    pixels = values((4, 4, 3), "uint8")
    for shape, axes in [((4, 4, 3), (0, 1, 2)), ((3, 4, 4), (2, 0, 1))] * 2:
        delegate = GLDelegate(cache_dir=tmp_path)
        image = delegate.frame(pixels, "rgb").to_tensor((4, 4))
        actual = runner_of(passing(shape), delegate).run(x=image)["y"]
        np.testing.assert_allclose(actual, pixels.transpose(axes), atol=1e-3)
    assert compiled.count("make_schedule") == 4


@pytest.mark.parametrize("size", [1, 5, 2**13])
def test_a_constant_that_one_program_overwrites_affects_no_other(size, tmp_path):
    graph = Graph()
    limit = graph.op("REDUCE_MAX", const(np.full(size, 1, np.float32)), [0])
    # The kernel is specialized on the value of this exponent.
    graph.op("POW", T(np.float32([2, 3])), limit)
    patched = delegated(graph, cache_dir=tmp_path)
    patched.set_tensor(1, np.full(size, 2, np.float32))
    assert run(patched, graph.feeds)[0].tolist() == pytest.approx([4, 9])
    is_right(graph, tmp_path)


def test_files_with_the_same_crc_share_no_answer(tmp_path):
    for number in (1, 2):
        graph, path = layer(number), tmp_path / f"{number}.tflite"
        path.write_bytes((content := graph.build()) + zlib.crc32(content).to_bytes(4, "little"))
        assert zlib.crc32(path.read_bytes()) == 0x2144DF1C
        ours = Interpreter(str(path), experimental_delegates=[GLDelegate(cache_dir=tmp_path)])
        assert_close(run(ours, graph.feeds), run(reference(graph), graph.feeds))


def test_tensors_that_share_a_buffer_in_only_one_model_share_no_schedule(tmp_path):
    weights = [values((2**13,), seed=seed) for seed in (1, 2)]
    for is_shared in (True, False):
        graph, x = Graph(), tensor((2**13,))
        first, second = const(weights[0]), const(weights[1])
        if is_shared:
            second.edit = lambda stored: setattr(stored, "buffer", stored.buffer - 1)
        graph.outputs = [graph.op("MUL", x, each) for each in (first, second)]
        is_right(graph, tmp_path)


def with_derived_weights():
    """Builds a model with joined biases, folded weights, a scalar and a constant output."""
    graph, x = Graph(), tensor((3, 8))
    secrets = [values(shape, seed=n) for n, shape in enumerate([(4, 8)] * 2 + [(4,)] * 4 + [(1,)])]
    first, second, *biases, left, right, scalar = map(const, secrets)
    layers = [
        graph.op("FULLY_CONNECTED", x, *each) for each in zip((first, second), biases, strict=True)
    ]
    folded = graph.op("MAXIMUM", left, right)
    product = graph.op("MUL", graph.op("ADD", graph.op("MUL", *layers), folded), scalar)
    graph.outputs = [graph.op("MUL", graph.op("FLOOR", product), folded), graph.op("ABS", left)]
    return graph, np.abs(np.concatenate([each.ravel() for each in secrets]))


@pytest.mark.parametrize("exclude", ["", "FLOOR"])
@pytest.mark.parametrize(("family", "sizes"), [("software", "uniforms"), ("AMD", "constants")])
def test_the_cache_holds_no_weights(family, sizes, exclude, tmp_path, compiled):
    graph, secrets = with_derived_weights()
    with forced_family(family, sizes=sizes):
        is_right(graph, tmp_path, exclude=exclude)
        compiled.clear()
        is_right(graph, tmp_path, exclude=exclude)
    assert compiled == []
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("schedules/*"))
    for secret in np.concatenate([secrets, -secrets]):
        assert secret.tobytes() not in stored
        assert str(secret.view(np.uint32)).encode() not in stored


def test_weights_that_cannot_be_derived_again_are_not_written():
    with pytest.raises(TypeError, match="neither found in the model nor derived"):
        serialize(Stored(values((3,)), 3, is_weights=True))


def test_the_schedules_of_version_0_2_are_deleted(tmp_path):
    (folder := tmp_path / "schedules").mkdir()
    for name in ("a" * 40 + ".bin", "a" * 40 + ".0123456789abcdef.part", "notes.bin"):
        (folder / name).write_bytes(b"weights")
    GLDelegate(cache_dir=tmp_path)
    assert [path.name for path in folder.iterdir()] == ["notes.bin"]


def test_a_warm_start_with_frames_and_state_imports_no_pass(tmp_path):
    code = f"""
        import sys
        from support.decoders import summing_decoder
        from support.runners import *
        delegate = GLDelegate(cache_dir={str(tmp_path)!r})
        image = delegate.frame(np.zeros((6, 4), np.uint8), "nv12").to_tensor((3, 2))
        kept = runner_of(chain((2, 3, 3), "NEG"), delegate, keep="y").run(x=image)["y"]
        np.asarray(kept), delegate.frame(kept, "rgb").read("bgra")
        decoder = delegate.stateful_runner(delegated(summing_decoder(), delegate), argmax="logits")
        decoder.run("decode", tokens=[[1]], input_pos=[0]), decoder.reset()
        print(any(f"tflite_gl.{{name}}" in sys.modules for name in ("visitors", "compiler.passes")))
    """
    assert [python(code) for _ in range(2)] == ["True\n", "False\n"]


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
