"""Tests images in a conversation, with vision models small enough to follow by hand."""

import copy
import json

import litert_lm
import numpy as np
import pytest
from PIL import Image

from kit.models import Graph, T, const, result
from support.bundles import bundle, continued, text_of
from support.decoders import CONTEXT, named
from tflite_gl import GLDelegate, LanguageModel
from tflite_gl.cli import main

TEMPLATE = (
    "{% for m in messages %}{{ 'one' if m.role == 'assistant' else 'two' }} "
    "{% for p in m.content %}{{ p.text if p.type == 'text' else '<start_of_image>' }} {% endfor %}"
    "{% endfor %}one "
)
START = {"start_of_image_token": {"token_str": "eight"}}
TYPES = {
    "gemma3": START | {"image_tensor_height": 3, "image_tensor_width": 2},
    "gemma4": START
    | {"patch_width": 1, "patch_height": 1, "pooling_kernel_size": 2, "max_num_patches": 16},
}


def given(name, shape, dtype=np.float32):
    return T(np.zeros(shape, dtype), name=name)


def weighted_sums(graph, x, rows, width):
    """Returns a sum for each of `rows` runs of `width` values, in which their order matters."""
    weights = const(np.arange(1, width + 1), np.float32)
    products = graph.op("MUL", graph.op("RESHAPE", x, [1, rows, width]), weights)
    return graph.op("SUM", products, [2], keepDims=True)


def vision_models(model_type):
    """Builds an encoder that gives a whole number for each row or block, and an adapter of +1."""
    encoder, adapter, end = Graph(), Graph(), Graph()
    rows = 3 if model_type == "gemma3" else 4
    features = result(shape=(1, rows, 1), name="features")
    if model_type == "gemma3":
        encoder.op(
            "ROUND", weighted_sums(encoder, given("images", (1, 3, 2, 3)), 3, 6), out=features
        )
    else:
        sums = weighted_sums(encoder, given("images", (1, 16, 3)), 4, 12)
        places = encoder.op("CAST", given("positions_xy", (1, 16, 2), np.int32), out=result())
        place_sums = weighted_sums(encoder, places, 4, 8)
        encoder.op("ROUND", encoder.op("ADD", sums, place_sums), out=features)
        mask = result("bool", shape=(1, 4), name="mask")
        flat = encoder.op("RESHAPE", place_sums, [1, 4])
        encoder.outputs = [features, encoder.op("GREATER", flat, const(-1, np.float32), out=mask)]
    projected = result(shape=(1, rows, 1), name="mm_embedding")
    adapter.op("ADD", given("soft_tokens", (1, rows, 1)), const(1, np.float32), out=projected)
    end.op("NEG", const([[[-7]]], np.float32), out=result(shape=(1, 1, 1), name="eoi_embedding"))
    models = {
        "VISION_ENCODER": named({f"vision_{rows}": encoder}),
        "VISION_ADAPTER": named({f"vision_adapter_{rows}": adapter}),
    }
    return models | ({"END_OF_VISION": named({"eoi": end})} if model_type == "gemma4" else {})


def vision_bundle(folder, model_type="gemma3", models=None, **metadata):
    fields = {"jinja_prompt_template": TEMPLATE, "llm_model_type": {model_type: TYPES[model_type]}}
    models = vision_models(model_type) | (models or {})
    return bundle(folder, kind="embedded", models=models, **fields | metadata)


@pytest.fixture
def model(tmp_path):
    return LanguageModel(vision_bundle(tmp_path), GLDelegate(strict=True))


# Each row of the first becomes 1 + 4 and 1 from the adapter, and each of the second 2 + 5 and 1.
RED, GREEN = (Image.new("RGB", (2, 3), color) for color in ("red", "lime"))
WITH_RED, WITH_GREEN = [2, 8, 6, 6, 6, 4, 1], [2, 8, 8, 8, 8, 4, 1]


@pytest.mark.parametrize("model_type", TYPES)
def test_the_answer_is_that_of_litert_lm(model_type, tmp_path):
    path, random = vision_bundle(tmp_path, model_type), np.random.default_rng(0)
    ours = LanguageModel(path, GLDelegate(strict=True))
    litert_lm.set_min_log_severity(litert_lm.LogSeverity.SILENT)
    peer = litert_lm.Engine(str(path), cache_dir=":nocache", vision_backend=litert_lm.Backend.CPU())
    for sizes in ([(2, 3)], [(9, 9)], [(31, 17)], [(1, 40)], [(1, 1), (20, 6)]):
        files = [str(tmp_path / f"{number}.png") for number in range(len(sizes))]
        for file, size in zip(files, sizes, strict=True):
            Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).save(file)
        parts = [*({"type": "image", "path": f} for f in files), {"type": "text", "text": "four"}]
        greedy = litert_lm.SamplerConfig(top_k=1, top_p=1.0, temperature=1.0)
        with peer.create_conversation(sampler_config=greedy, max_output_tokens=1) as chat:
            reply = chat.send_message({"role": "user", "content": parts})
        expected = "".join(part["text"] for part in reply.get("content", []))
        assert ours.chat().send("four", 1, images=files).text == expected.strip()


def test_a_later_turn_neither_encodes_nor_prefills_an_image_again(model, runs):
    chat = model.chat()
    assert chat.send("four", 2, images=[GREEN]).text == text_of(continued(WITH_GREEN, 2))
    runs.clear()
    second = [*WITH_GREEN, *continued(WITH_GREEN, 2), 2, 6, 1]
    assert chat.send("six", 2).text == text_of(continued(second, 2))
    assert model.speeds.prefilled_tokens == 3
    assert not [name for name, _ in runs if name.startswith("vision")]
    restored = model.chat(messages=json.loads(json.dumps(chat.messages[:2])))
    assert restored.send("six", 2).text == text_of(continued(second, 2))


def test_two_images_are_never_confused(model, tmp_path):
    chat, file = model.chat(), tmp_path / "camera.png"
    for image, tokens in [(RED, WITH_RED), (GREEN, WITH_GREEN)] * 2:
        image.save(file)
        chat.messages.clear()
        assert chat.send("four", 2, images=[file]).text == text_of(continued(tokens, 2))
    file.unlink()
    assert chat.count_tokens("six") == len(WITH_GREEN) + 2 + 3


def test_a_placeholder_in_a_message_is_not_an_image(model):
    answer = model.chat().send("four <start_of_image>", 2, images=[GREEN])
    assert answer.text == text_of(continued(WITH_GREEN, 2))


def test_an_image_sees_all_of_itself_if_the_metadata_says_so(tmp_path, runs):
    settings = {"attention_mask_type": "ATTENTION_MASK_TYPE_VISION_BIDIRECTIONAL"}
    path = vision_bundle(tmp_path, executor={"attention_mask_settings": settings})
    assert LanguageModel(path).chat().send("four", 1, images=[GREEN]).text
    masks = [inputs["mask"][0, 0] == 0 for name, inputs in runs if name.startswith("prefill")]
    # The first run stops before the image, so that the second holds all of it.
    assert [mask.sum(axis=1).tolist() for mask in masks] == [[1, 2, 2, 2], [5, 5, 5, 6]]


def test_a_bad_image_is_named_and_changes_nothing(model, tmp_path):
    chat = model.chat()
    list(chat.send("four", 1))
    before = copy.deepcopy(chat.messages)
    (tmp_path / "page.png").write_text("<!DOCTYPE html>")
    for name, cause in [("page.png", "not a readable image"), ("none.png", "No such file")]:
        with pytest.raises(ValueError, match=f"{name}: {cause}"):
            chat.send("four", images=[GREEN, tmp_path / name])
    with pytest.raises(ValueError, match=f"context holds {CONTEXT}"):
        chat.send("four", images=[GREEN] * 8)
    assert chat.messages == before
    chat.messages[0]["content"] = [{"type": "image", "blob": "AAAA"}]
    with pytest.raises(ValueError, match="not a readable image"):
        chat.send("four")


def test_a_bundle_or_a_template_that_cannot_show_an_image_says_so(load, model):
    with pytest.raises(ValueError, match="takes only text"):
        load().chat().send("four", images=[RED])
    with pytest.raises(ValueError, match="shows 0 of 1 images"):
        model.chat(template="{{ messages[0].content[-1].text }}").send("four", images=[RED])


def test_the_command_line_takes_an_image(tmp_path, capsys):
    GREEN.save(file := tmp_path / "green.png")
    flags = ["--prompt", "four", "--image", str(file), "--max-tokens", "2", "--max-context", "20"]
    assert main(["chat", str(vision_bundle(tmp_path)), *flags]) == 0
    assert capsys.readouterr().out == text_of(continued(WITH_GREEN, 2)) + "\n"
