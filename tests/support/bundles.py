"""Bundles around the summing decoders, written by Google's own builder."""

import json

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
    """Writes a bundle. `tokenizer` is JSON or a SentencePiece model; `metadata` replaces fields."""

    def written(name, content):
        (folder / name).write_bytes(content)
        return str(folder / name)

    def message(name, fields, empty):
        return written(f"{name}.pb", json_format.ParseDict(fields, empty).SerializeToString())

    file = builder.LitertLmFileBuilder()
    file.add_llm_metadata(message("llm", METADATA | metadata, llm_metadata_pb2.LlmMetadata()))
    if kind == "ring":
        names = dict.fromkeys(("decode_input_name", "decode_output_name"), "kv_cache_k_0")
        settings = {
            "state_buffers": [{**names, "sequence_axis": 2}],
            "attention_mask_settings": {"sliding_window_size": WINDOW},
        }
        empty = executor_metadata_pb2.ExecutorMetadata()
        file.add_executor_metadata(message("executor", {"llm_executor_metadata": settings}, empty))
    if isinstance(tokenizer, bytes):
        file.add_sentencepiece_tokenizer(written("tokenizer.model", tokenizer))
    else:
        file.add_hf_tokenizer(written("tokenizer.json", json.dumps(tokenizer).encode()))
    models = {"PREFILL_DECODE": summing_decoder(mask, kind), **(models or {})}
    if kind == "embedded":
        models |= {"EMBEDDER": embedder((1, PREFILL)), "PER_LAYER_EMBEDDER": embedder((1,))}
    for name, content in models.items():
        file.add_tflite_model(written(f"{name}.tflite", content), builder.TfLiteModelType[name])
    with (path := folder / "le modèle.litertlm").open("wb") as stream:
        file.build(stream)
    return path
