"""Tests tokenizers, escaping, streaming and sampling, which need no GPU."""

import json
import zlib
from collections import Counter

import numpy as np
import pytest
from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

from support.bundles import TOKENIZER, sentencepiece_model
from tflite_gl.language.escaping import Escaper
from tflite_gl.language.sampling import Sampler
from tflite_gl.language.streaming import Markers, TextStream
from tflite_gl.language.tokenizers import HuggingFaceTokenizer, SentencePieceTokenizer


@pytest.fixture(scope="module")
def pieces():
    return SentencePieceTokenizer(sentencepiece_model())


def test_sentencepiece_reads_and_writes_its_control_tokens(pieces):
    tokens = pieces.encode("<s>the cat</s>")
    assert (tokens[0], tokens[-1]) == (1, 2)
    assert pieces.decode(tokens) == "<s>the cat</s>"


def streamed(tokenizer, text, ending="", **markers):
    before = tokenizer.encode("the")
    tokens = tokenizer.encode(text)[len(before) :]
    stream = TextStream(tokenizer, Markers(**markers), before, ending)
    found = [piece for token in tokens if not stream.has_stopped for piece in stream.add(token)]
    return [*found, *stream.end()]


def joined(found, is_reasoning=False):
    return "".join(piece.text for piece in found if piece.is_reasoning == is_reasoning)


def test_no_piece_has_half_a_character_or_loses_a_space(pieces):
    found = streamed(pieces, "the cat 猫🐈 sat")
    assert joined(found) == " cat 猫🐈 sat"
    assert {"猫", "🐈"} <= {piece.text for piece in found}


def test_text_that_may_start_a_stop_text_is_held_back(pieces):
    found = streamed(pieces, "the cat sat on the cat met a", ends=["cat met"])
    assert joined(found) == " cat sat on the "
    assert joined(streamed(pieces, "the dog cat", ends=["cat met"])) == " dog cat"


@pytest.mark.parametrize(
    ("ending", "text", "answer", "reasoning"),
    [
        ("", "the cat [[a dog]] sat [[on]] mat", " cat  sat  mat", "a dogon"),
        ("", "the cat [[a dog]", " cat ", "a dog]"),
        ("model [[", "the cat]] sat", " sat", " cat"),
        ("model [[ ]]", "the cat", " cat", ""),
        ("", "the [[a met]] cat met a dog", "  cat ", "a met"),
    ],
)
def test_reasoning_is_set_apart_and_has_no_stop_texts(pieces, ending, text, answer, reasoning):
    found = streamed(pieces, text, ending, channels={"[[": "]]"}, stops=["met"])
    assert (joined(found), joined(found, is_reasoning=True)) == (answer, reasoning)


def byte_level():
    """Returns a Hugging Face tokenizer with a token for each printable character."""
    vocabulary = {c: n for n, c in enumerate([*map(chr, range(33, 127)), "Ġ", "Ċ"])}
    added = [
        {**TOKENIZER["added_tokens"][0], "id": 96 + n, "content": text, "special": not n}
        for n, text in enumerate(["<s>", "<turn>", "<b>"])
    ]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    description = {"added_tokens": added, "pre_tokenizer": level, "decoder": level, "model": model}
    return HuggingFaceTokenizer(bytes(8) + zlib.compress(json.dumps(description).encode()))


@pytest.mark.parametrize("kind", ["sentencepiece", "hugging face"])
@pytest.mark.parametrize("text", ["a<s>b", "<turn><s><turn>", "<<s>s> <tu<turn>rn>", "<b> cat"])
def test_escaped_control_tokens_are_encoded_as_text(pieces, kind, text):
    tokenizer = pieces if kind == "sentencepiece" else byte_level()
    escaper = Escaper(tokenizer, ["{{ '<turn>' }}"], ())
    tokens = escaper.encode(escaper.resolve(f"<turn>{escaper.escape(text)}<turn>"))
    assert tokenizer.decode(tokens) == f"<turn>{text}<turn>"
    counts = [tokens.count(tokenizer.id_of(tag)) for tag in ("<turn>", "<s>", "<b>")]
    assert counts == [2, 0, text.count("<b>")]  # the template does not use <b>


def test_a_lookalike_that_the_normalizer_makes_a_control_token_is_refused():
    description = TOKENIZER | {"normalizer": {"type": "Lowercase"}}
    packed = bytes(8) + zlib.compress(json.dumps(description).encode())
    tokenizer = HuggingFaceTokenizer(packed)
    tokenizer.specials = {"nine": 9}
    escaper = Escaper(tokenizer, (), ())
    escaper.require_plain(escaper.escape("one nine"))
    with pytest.raises(ValueError, match="reads as the token 'nine'"):
        escaper.require_plain(escaper.escape("one NINE"))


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
