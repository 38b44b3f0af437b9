"""The examples with a tokenizer, on small models whose answers are known."""

import json
import sys

import numpy as np
import pytest

from kit.models import Graph, T, const, result
from support.decoders import CONTEXT, VOCABULARY, summing_decoder
from support.processes import ROOT, execute

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="tokenizers needs Python 3.11")
WORDS = ["<end>", *"one two three four five six seven eight nine".split(), "\x1b[2J"]
FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [{"id": 0, "content": WORDS[0], "special": True, **FLAGS}],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {
        "type": "WordLevel",
        "vocab": {w: n for n, w in enumerate(WORDS)},
        "unk_token": WORDS[0],
    },
}


@pytest.fixture
def example(tmp_path):
    def run(name, model, *arguments, tokenizer=None):
        files = tmp_path / "model.tflite", tmp_path / "tokenizer.json"
        files[0].write_bytes(model)
        files[1].write_text(tokenizer or json.dumps(TOKENIZER), encoding="utf-8-sig")
        return execute([sys.executable, ROOT / "examples" / f"{name}.py", *files, *arguments])

    return run


def completed(tokens):
    tokens = list(tokens)
    while len(tokens) <= CONTEXT and sum(tokens) % VOCABULARY:
        tokens.append(sum(tokens) % VOCABULARY)
    return " ".join(WORDS[token] for token in tokens).replace("\x1b", r"\x1b")


@pytest.mark.parametrize(
    ("prompt", "with_mask"),
    [([1], False), ([3, 1, 4, 1, 5, 9, 2], True), ([1] * 10, False), ([5, 6], False)],
)
def test_text_goes_on_until_its_end_or_a_full_context(example, prompt, with_mask):
    text = " ".join(WORDS[token] for token in prompt)
    done = example("generate_text", summing_decoder(with_mask), text)
    assert done.stdout == completed(prompt) + "\n", done.stderr
    assert "Decoding: " in done.stderr
    assert ("Prefill: " in done.stderr) == (len(prompt) > 1)


def encoder():
    """Words get vectors on a circle, so that neighbouring numbers are alike."""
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
    ("name", "model", "prompt", "tokenizer", "message"),
    [
        ("generate_text", summing_decoder, "one " * 11, None, "has 11 tokens"),
        ("generate_text", encoder, "one", None, "no signature `decode`"),
        ("generate_text", summing_decoder, "one", "one\ntwo\n", "must be a tokenizer.json"),
        ("embed_sentences", summing_decoder, "one", None, "must take tokens and a mask"),
    ],
)
def test_bad_input_is_explained(example, name, model, prompt, tokenizer, message):
    sentences = ["two"] if name == "embed_sentences" else []
    done = example(name, model(), prompt, *sentences, tokenizer=tokenizer)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
