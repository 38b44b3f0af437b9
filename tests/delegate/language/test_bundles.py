"""Tests the forms in which language models are published, and how their weights are loaded."""

import sys
import zipfile

import litert_lm
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from kit.models import Graph, T, const, pack, result
from support.bundles import bundle, continued, sentencepiece_model, text_of
from support.decoders import CONTEXT, PREFILL, VOCABULARY, WINDOW, embedder, named, summing_decoder
from support.processes import execute, python
from support.running import plans
from tflite_gl import GLDelegate, LanguageModel
from tflite_gl.cli import main

PROMPT = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3]
PLACEHOLDER = 4099


def answers_right(model, window=CONTEXT):
    return model.generate(text_of(PROMPT), 4).text.strip() == text_of(continued(PROMPT, 4, window))


def with_external_weights(content):
    """Moves a model's constants to a section of their own. Returns the model and the section."""
    model, weights = schema.ModelT.InitFromPackedBuf(content), b""
    model.externalBufferGroups = [schema.ExternalBufferGroupT("tflite_weights")]
    model.externalBuffers = []
    for tensor in (t for subgraph in model.subgraphs for t in subgraph.tensors if t.buffer):
        data, number = model.buffers[tensor.buffer].data, 2**31 + len(model.externalBuffers)
        model.externalBuffers.append(schema.ExternalBufferT(number, 0, len(weights), data.size))
        tensor.buffer, tensor.externalBuffer, weights = 0, number, weights + data.tobytes()
    model.buffers = model.buffers[:1]
    return pack(model), weights


def with_trailing_weights(content):
    """Moves a model's constants to after its FlatBuffer, as converters do for large models."""
    model, start, weights = schema.ModelT.InitFromPackedBuf(content), 2 * len(content), b""
    for buffer in model.buffers[1:]:
        buffer.offset, buffer.size = start + len(weights), buffer.data.size
        buffer.data, weights = None, weights + buffer.data.tobytes()
    return pack(model).ljust(start, b"\0") + weights


@pytest.mark.parametrize("moved", [with_external_weights, with_trailing_weights])
def test_weights_may_lie_outside_the_flatbuffer(moved, tmp_path):
    given = {"PREFILL_DECODE": summing_decoder("float32", "embedded"), "EMBEDDER": embedder((1,))}
    path = bundle(tmp_path, kind="embedded", models={k: moved(v) for k, v in given.items()})
    assert answers_right(LanguageModel(path, GLDelegate(strict=True)))
    assert main(["bench", "--seconds", "0", str(path / "embedder.tflite")]) == 0


@pytest.mark.parametrize(("kept", "cause"), [(0, "lacks the section"), (20, "past the end")])
def test_missing_external_weights_are_named(load, kept, cause):
    content, weights = with_external_weights(summing_decoder("float32"))
    with pytest.raises(ValueError, match=cause):
        load(models={"PREFILL_DECODE": (content, weights[:kept])})


def test_a_tensor_that_is_larger_than_its_data_is_refused(load):
    model = schema.ModelT.InitFromPackedBuf(summing_decoder("float32"))
    next(tensor for tensor in model.subgraphs[1].tensors if tensor.buffer).shape = [2**20]
    with pytest.raises(ValueError, match="data is smaller than its shape"):
        load(models={"PREFILL_DECODE": pack(model)})


def placeholder_bundle(folder, kind="cache", **metadata):
    decoder = summing_decoder("bool", kind, PLACEHOLDER, prefills=(PREFILL, 64))
    return bundle(folder, "bool", kind, {"PREFILL_DECODE": decoder}, **metadata)


def test_a_placeholder_context_becomes_max_context(tmp_path):
    delegate = GLDelegate(strict=True)
    model = LanguageModel(placeholder_bundle(tmp_path), delegate, max_context=20)
    assert answers_right(model)
    assert model.context == 20
    # A run uploads the tokens, the positions and a mask of 20 keys. The cache stays on the GPU.
    assert max(plan.bytes_up for plan in plans(delegate) if plan) == 16 + 16 + 20


@pytest.mark.parametrize(("declared", "context"), [(0, 4096), (300, 300), (PLACEHOLDER, 4096)])
def test_the_default_for_a_placeholder_is_that_of_litert_lm(declared, context, tmp_path, capfd):
    path = placeholder_bundle(tmp_path, max_num_tokens=declared)
    litert_lm.set_min_log_severity(litert_lm.LogSeverity.INFO)
    litert_lm.Engine(str(path), cache_dir=":nocache").close()
    assert f"target_number={context}," in capfd.readouterr().err
    assert LanguageModel(path).context == context


@pytest.mark.parametrize("context", [6, 8, 20])
def test_a_ring_may_be_longer_than_max_context(context, tmp_path):
    decoder = summing_decoder("bool", "ring", PLACEHOLDER)
    path = bundle(tmp_path, "bool", "ring", {"PREFILL_DECODE": decoder})
    answer = LanguageModel(path, max_context=context).generate(text_of(PROMPT[:6]), 1)
    assert answer.text.strip() == text_of(continued(PROMPT[:6], 1, WINDOW))


def test_max_context_limits_a_fixed_context_and_cannot_exceed_any(tmp_path):
    assert LanguageModel(bundle(tmp_path), max_context=12).context == 12
    for make, most in ((bundle, CONTEXT), (placeholder_bundle, PLACEHOLDER)):
        with pytest.raises(ValueError, match=f"max_context is .*holds only {most:,} tokens"):
            LanguageModel(make(tmp_path), max_context=most + 1)
    with pytest.raises(ValueError, match="max_context=0"):
        LanguageModel(bundle(tmp_path), max_context=0)


def test_lora_signatures_are_passed_over(load):
    model = schema.ModelT.InitFromPackedBuf(summing_decoder("float32", prefills=(8, PREFILL)))
    model.signatureDefs[0].signatureKey = "prefill_8_lora_r4"
    model.signatureDefs[0].inputs[1].name = "lora_atten_q_a_prime_weight_0"
    assert answers_right(load(models={"PREFILL_DECODE": pack(model)}))


@pytest.mark.parametrize("name", ["attn_mask_local", "local_attn_mask"])
def test_other_names_for_the_local_mask(load, name):
    model = schema.ModelT.InitFromPackedBuf(summing_decoder("bool", "ring"))
    for port in (port for signature in model.signatureDefs for port in signature.inputs):
        port.name = name if port.name == b"local_mask" else port.name
    assert answers_right(load("bool", "ring", {"PREFILL_DECODE": pack(model)}), WINDOW)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:tflite-gl is running on")
def test_parts_that_a_text_does_not_need_are_not_opened(load):
    unused = ("MTP_DRAFTER", "VISION_ENCODER", "AUDIO_ADAPTER")
    assert answers_right(load(models=dict.fromkeys(unused, b"\0\0\0\0TFL3 not even a model")))


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        ({"PREFILL_DECODE": None, "ARTISAN_TEXT_DECODER": b"weights"}, "plain .* without `-gpu`"),
        ({"AUX": b"masks"}, "compiled for an NPU; download"),
        ({"PREFILL_DECODE": None, "EMBEDDER": embedder((1,))}, "download a chat model"),
        ({"PREFILL_DECODE": embedder((1,))}, "no signature `decode`"),
    ],
)
def test_a_bundle_that_cannot_run_says_what_to_download(load, models, cause):
    with pytest.raises(ValueError, match=cause):
        load(models=models)


def field(number, content):
    """Encodes a short string or message in protobuf's format."""
    return bytes([number << 3 | 2, len(content)]) + content


def task(folder, compression=zipfile.ZIP_STORED, parameters=b""):
    affixes = field(8, field(2, b"the cat") + field(3, b" sat"))
    members = {
        "TF_LITE_PREFILL_DECODE": summing_decoder("float32"),
        "TOKENIZER_MODEL": sentencepiece_model(),
        "METADATA": field(5, b"</s>") + field(6, b"<s>") + affixes + parameters,
    }
    with zipfile.ZipFile(path := folder / "model.task", "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_mediapipe_task_has_its_start_token_and_affixes(compression, tmp_path):
    model = LanguageModel(task(tmp_path, compression), GLDelegate(strict=True))
    assert model.chat().count_tokens(" a dog") == len(model.tokenize("<s>the cat a dog sat"))
    texts = [f" {word}" for word in ("a dog", "met", "on the mat")]
    answers = [model.chat().send(text, 3).text for text in texts]
    assert answers == [model.generate(f"the cat{text} sat", 3).text for text in texts]
    assert any(answers)


def test_a_task_that_needs_mediapipes_text_mapping_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"download the model's \.litertlm file"):
        LanguageModel(task(tmp_path, parameters=field(7, b"\1")))


def test_an_overwritten_bundle_is_never_read(tmp_path):
    model = LanguageModel(path := bundle(tmp_path, kind="embedded"))
    assert answers_right(model)
    path.write_bytes(b"")
    with pytest.raises(RuntimeError, match="file was overwritten"):
        list(model.generate("nine", 1))


def table_embedder(rows, dequantizes=False):
    """Builds an embedder whose tokens are spread over a table with rows of 4 KiB."""
    graph, stride = Graph(), rows // VOCABULARY
    table = np.zeros((rows, 1024), np.float32)
    table[::stride][:VOCABULARY, 0] = np.arange(VOCABULARY) / 2
    table = const(table, np.float16 if dequantizes else np.float32)
    if dequantizes:
        table = graph.op("DEQUANTIZE", table, out=result(shape=table.shape))
    places = graph.op("MUL", T(np.zeros((1, 1), np.int32), name="token_ids"), stride)
    row = graph.op("GATHER", table, places, out=result())
    graph.op("SLICE", row, [0, 0, 0], [1, 1, 1], out=result(name="embeddings"))
    return named({"embed": graph})


def test_a_table_that_the_cpu_would_convert_runs_on_the_gpu(tmp_path):
    counts = []
    for dequantizes in (False, True):
        models = {"PER_LAYER_EMBEDDER": table_embedder(1024, dequantizes)}
        model = LanguageModel(bundle(tmp_path, kind="embedded", models=models), gpu := GLDelegate())
        assert answers_right(model)
        counts.append(len([plan for plan in plans(gpu) if plan]))
    assert counts == [2, 3]


def test_enable_leaves_the_tables_on_the_cpu(tmp_path):
    printed = python(f"""
        import tflite_gl
        delegate = tflite_gl.enable()
        tflite_gl.LanguageModel({str(bundle(tmp_path, kind="embedded"))!r}, delegate).warm_up()
        print(len([plan for plan in plans(delegate) if plan]))
    """)
    assert printed == "2\n"  # the decoder's prefill and decode


MEASURED = """
import sys
from tflite_gl.cli import main
assert main(sys.argv[1:]) == 0
for name, field in (("status", "VmHWM:"), ("io", "wchar:")):
    print(open(f"/proc/self/{name}").read().split(field)[1].split()[0])
"""


@pytest.mark.parametrize("command", [["chat", "--prompt", "two", "--max-tokens", "9"], ["inspect"]])
def test_a_large_table_takes_no_memory_and_is_not_copied_to_disk(command, tmp_path):
    measures, size = [], 2**26
    for rows in (VOCABULARY, size // 4096):
        path = bundle(
            tmp_path, kind="embedded", models={"PER_LAYER_EMBEDDER": table_embedder(rows)}
        )
        done = execute([sys.executable, "-c", MEASURED, *command, path], check=True)
        measures.append(np.array(done.stdout.split()[-2:], int) * (1024, 1))
    assert (measures[1] - measures[0] < size // 3).all()
