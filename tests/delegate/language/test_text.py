"""Tokenizers, templates, streaming and sampling, which need no GPU."""

import io
from collections import Counter

import numpy as np
import pytest
import sentencepiece
from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

from support.bundles import bundle
from tflite_gl.language.bundle import Bundle
from tflite_gl.language.sampling import Sampler
from tflite_gl.language.streaming import TextStream
from tflite_gl.language.template import ChatTemplate, Message

TURNS = [Message("system", "S"), Message("user", "{{ 7 * 7 }}"), Message("assistant", "A")]


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    sentences = iter(["the cat sat on the mat", "a dog met the cat"] * 9)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences,
        model_writer=(model := io.BytesIO()),
        vocab_size=280,
        hard_vocab_limit=False,
        byte_fallback=True,
        minloglevel=2,
    )
    path = bundle(tmp_path_factory.mktemp("pieces"), sentencepiece=model.getvalue())
    with path.open("rb") as file:
        return Bundle(file, path).tokenizer()


def test_sentencepiece_reads_and_writes_its_control_tokens(pieces):
    tokens = pieces.encode("<s>the cat</s>")
    assert (tokens[0], tokens[-1]) == (1, 2)
    assert pieces.decode(tokens) == "<s>the cat</s>"


def streamed(tokenizer, text, stops=()):
    before = tokenizer.encode("the")
    tokens, stream = tokenizer.encode(text)[len(before) :], TextStream(tokenizer, stops, before)
    return [*(stream.add(token) for token in tokens if not stream.has_stopped), stream.end()]


def test_no_piece_has_half_a_character_or_loses_a_space(pieces):
    found = streamed(pieces, "the cat 猫🐈 sat")
    assert "".join(found) == " cat 猫🐈 sat"
    assert {"猫", "🐈"} <= set(found)


def test_what_may_start_a_stop_text_is_held_back(pieces):
    assert (
        "".join(streamed(pieces, "the cat sat on the cat met a", ["cat met"])) == " cat sat on the "
    )
    assert "".join(streamed(pieces, "the dog cat", ["cat met"])) == " dog cat"


def rendered(source="", **fields):
    return ChatTemplate(LlmMetadata(jinja_prompt_template=source, **fields), "<s>", "</s>").render(
        TURNS
    )


def test_a_template_gets_what_hugging_face_gives_it():
    source = """{{ bos_token }}{% for m in messages %}
    {% if m.role == 'assistant' %}{% break %}{% endif %}
{{ m.content | tojson }}{{ eos_token }}{% endfor %}{{ '>' if add_generation_prompt }}"""
    assert rendered(source) == '<s>"S"</s>"{{ 7 * 7 }}"</s>>'


def test_a_bundle_without_a_template_has_affixes():
    affixes = {"user": {"prefix": "U:", "suffix": ";"}, "model": {"prefix": "M:", "suffix": "."}}
    assert rendered(prompt_templates=affixes) == "U:S;U:{{ 7 * 7 }};M:A.M:"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages.__class__.__mro__[1] }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'secrets.txt' %}", "no loader"),
        ("{{ 'a' * 10000000000 }}", "too large"),
        ("{{ 9 ** 99999999 }}", "too large"),
        ("{% for n in range(9999) %}{{ 'a' * 1000000 }}{% endfor %}", "too long"),
        ("{{ raise_exception('no system \x1b[2J') }}", r"no system \\x1b"),
        ("{% for %}", "Expected"),
    ],
)
def test_a_template_runs_in_a_sandbox(source, message):
    with pytest.raises(ValueError, match=message):
        rendered(source)


def shares(metadata=None, **settings):
    given = dict.fromkeys(("temperature", "top_k", "top_p")) | settings
    sampler, logits = Sampler(LlmMetadata(**metadata or {}), seed=0, **given), np.log([1, 4, 2, 3])
    counts = Counter(sampler.choose(logits) for _ in range(4000))
    return [counts[token] / 4000 for token in range(4)]


USUAL = {"sampler_params": {"type": "TOP_P", "k": 2, "p": 1, "temperature": 1}}


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [0, 1, 0, 0]),
        ({"temperature": 1}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 3}, [0, 4, 2, 3]),
        ({"top_p": 0.65}, [0, 4, 0, 3]),
        ({"metadata": USUAL}, [0, 4, 0, 3]),
        ({"metadata": USUAL, "temperature": 0}, [0, 1, 0, 0]),
        ({"metadata": {"suppress_tokens": {"ids": [1]}}}, [0, 0, 0, 1]),
    ],
)
def test_each_token_is_as_likely_as_the_settings_say(settings, weights):
    np.testing.assert_allclose(shares(**settings), np.divide(weights, sum(weights)), atol=0.025)


@pytest.mark.parametrize("settings", [{"temperature": np.nan}, {"top_k": 1.5}, {"top_p": 2}])
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        shares(**settings)
