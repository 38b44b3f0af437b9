"""Writes bundles around the summing decoders, with Google's own builder."""

import io
import json

import sentencepiece
from google.protobuf import json_format
from litert_lm_builder import litertlm_builder as builder
from litert_lm_builder.runtime.proto import executor_metadata_pb2, llm_metadata_pb2

from support.decoders import CONTEXT, PREFILL, VOCABULARY, WINDOW, embedder, summing_decoder

WORDS = ["<end>", *"one two three four five six seven eight nine".split(), "\x1b[2J"]
_FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [{"id": 0, "content": WORDS[0], "special": True, **_FLAGS}],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {
        "type": "WordLevel",
        "vocab": {word: number for number, word in enumerate(WORDS)},
        "unk_token": WORDS[0],
    },
}
METADATA = {
    "stop_tokens": [{"token_ids": {"ids": [0]}}],
    "jinja_prompt_template": (
        "{% for m in messages %}{{ 'one' if m.role == 'assistant' else 'two' }} {{ m.content }} "
        "{% endfor %}one "
    ),
}
_RING_NAMES = dict.fromkeys(("decode_input_name", "decode_output_name"), "kv_cache_k_0")
_RING_EXECUTOR = {
    "state_buffers": [{**_RING_NAMES, "sequence_axis": 2}],
    "attention_mask_settings": {"sliding_window_size": WINDOW},
}


def text_of(tokens):
    return " ".join(WORDS[token] for token in tokens)


def words(pieces):
    return "".join(pieces).strip()


def continued(tokens, most=CONTEXT, window=CONTEXT):
    """Returns the tokens that a summing decoder generates after these."""
    tokens, start = list(tokens), len(tokens)
    while (
        len(tokens) <= CONTEXT and len(tokens) < start + most and sum(tokens[-window:]) % VOCABULARY
    ):
        tokens.append(sum(tokens[-window:]) % VOCABULARY)
    return tokens[start:]


def bundle(folder, mask="float32", kind="cache", models=None, tokenizer=TOKENIZER, **metadata):
    """Writes a bundle, and returns its path.

    `tokenizer` is JSON or a SentencePiece model. Each of `models` is a model's bytes, or those and
    its external weights. `metadata` replaces fields of the bundle's, and `executor` among them is
    the executor's metadata.
    """

    def written(name, content):
        (folder / name).write_bytes(content)
        return str(folder / name)

    def message(name, fields, empty):
        return written(f"{name}.pb", json_format.ParseDict(fields, empty).SerializeToString())

    file = builder.LitertLmFileBuilder()
    executor = metadata.pop("executor", _RING_EXECUTOR if kind == "ring" else None)
    file.add_llm_metadata(message("llm", METADATA | metadata, llm_metadata_pb2.LlmMetadata()))
    if executor:
        empty = executor_metadata_pb2.ExecutorMetadata()
        file.add_executor_metadata(message("executor", {"llm_executor_metadata": executor}, empty))
    if isinstance(tokenizer, bytes):
        file.add_sentencepiece_tokenizer(written("tokenizer.model", tokenizer))
    else:
        file.add_hf_tokenizer(written("tokenizer.json", json.dumps(tokenizer).encode()))
    usual = {"PREFILL_DECODE": summing_decoder(mask, kind)}
    if kind == "embedded":
        usual |= {"EMBEDDER": embedder((1, PREFILL)), "PER_LAYER_EMBEDDER": embedder((1,))}
    for name, given in (usual | (models or {})).items():
        content, weights = given if isinstance(given, tuple) else (given, None)
        if content:
            file.add_tflite_model(written(f"{name}.tflite", content), builder.TfLiteModelType[name])
        if weights:
            file.add_tflite_weights(written(f"{name}.bin", weights), builder.TfLiteModelType[name])
    # The new file replaces any older one, which a model may still have mapped.
    with (folder / "new").open("wb") as stream:
        file.build(stream)
    return (folder / "new").replace(folder / "le modèle.litertlm")


def sentencepiece_model():
    """Trains a small tokenizer, which has the user-defined pieces <turn> and <b>."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat sat on the mat", "a dog met the cat"] * 9),
        model_writer=(model := io.BytesIO()),
        vocab_size=280,
        hard_vocab_limit=False,
        byte_fallback=True,
        user_defined_symbols=["<turn>", "<b>"],
        minloglevel=2,
    )
    return model.getvalue()
