"""Tests the examples that use a tokenizer, on small models whose answers are known."""

import json
import sys

import numpy as np
import pytest
import soundfile

from kit.models import Graph, T, const, result
from support.bundles import TOKENIZER, WORDS, bundle
from support.decoders import VOCABULARY, signed, summing_decoder
from support.processes import ROOT, execute

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="tokenizers needs Python 3.11")


@pytest.fixture
def example(tmp_path):
    def run(name, model, *arguments, tokenizer=None):
        files = tmp_path / "model.tflite", tmp_path / "tokenizer.json"
        files[0].write_bytes(model)
        files[1].write_text(tokenizer or json.dumps(TOKENIZER), encoding="utf-8-sig")
        return execute([sys.executable, ROOT / "examples" / f"{name}.py", *files, *arguments])

    return run


def test_text_is_completed(tmp_path):
    done = execute(
        [
            sys.executable,
            ROOT / "examples/generate_text.py",
            bundle(tmp_path),
            "five",
            "--tokens",
            3,
        ]
    )
    assert done.stdout == "five five \\x1b[2J nine\n", done.stderr


def listener():
    """Builds a toy Whisper, which after the prompt counts down from the sound's loudness."""
    encode, decode = Graph(), Graph()
    loudest = encode.op("REDUCE_MAX", T(np.zeros((1, 800), np.float32)), [1], keepDims=True)
    encode.op("ROUND", encode.op("MUL", loudest, const(10, "float32")), out=result(shape=(1, 1)))
    token, position = T(np.zeros((1, 1), np.int32)), T(np.zeros(1, np.int32))
    heard, own = T(np.zeros((1, 1), np.float32)), T(np.zeros((1, 1, 20, 1), np.float32))
    decode.given_inputs = [token, position, heard, own]
    said = decode.op("CAST", decode.op("SUB", position, 3), out=result())
    distances = decode.op(
        "SQUARED_DIFFERENCE", decode.op("SUB", heard, said), const(range(9), "float32")
    )
    decode.outputs = [
        decode.op("NEG", each, out=result(shape=shape))
        for each, shape in ((own, own.shape), (distances, (1, 9)))
    ]
    ends = (["token", "position", "cross_k_0", "self_k_0"], ["self_k_0", "logits"])
    return signed([encode, decode], {"encode": (["samples"], ["cross_k_0"]), "decode": ends})


def test_each_clip_of_a_sound_is_transcribed(tmp_path):
    special = ["startoftranscript", "en", "transcribe", "notimestamps"]
    vocabulary = ["<|endoftext|>", *WORDS[1:9], *(f"<|{name}|>" for name in special)]
    model = {
        "type": "WordLevel",
        "vocab": {w: n for n, w in enumerate(vocabulary)},
        "unk_token": "one",
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    (tmp_path / "model.tflite").write_bytes(listener())
    soundfile.write(tmp_path / "sound.wav", np.repeat([0.3, 0.2], 800), 16_000)
    done = execute(
        [sys.executable, ROOT / "examples/transcribe.py", tmp_path, tmp_path / "sound.wav"]
    )
    assert done.stdout == "three two one\ntwo one\n", done.stderr


def encoder():
    """Builds a toy sentence encoder that puts tokens on a circle, so that neighbours are alike."""
    angles, graph = np.arange(VOCABULARY) / 4, Graph()
    table = const(np.stack([np.cos(angles), np.sin(angles)], 1), np.float32)
    graph.given_inputs = [T(np.zeros((1, 4), np.int32)) for _ in range(2)]
    graph.op("GATHER", table, graph.inputs[0], out=result())
    return graph.build()


def test_sentences_are_ranked_by_likeness(example):
    done = example("embed_sentences", encoder(), "five", "one", "four six", "seven")
    assert done.stdout.splitlines() == [" 1.00  four six", " 0.88  seven", " 0.54  one"], (
        done.stderr
    )


@pytest.mark.parametrize(
    ("model", "tokenizer", "message"),
    [
        (encoder, "one\ntwo\n", "must be a tokenizer.json"),
        (summing_decoder, None, "must take tokens and a mask"),
    ],
)
def test_bad_input_is_explained(example, model, tokenizer, message):
    done = example("embed_sentences", model(), "one", "two", tokenizer=tokenizer)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
