"""Completes a text with a decoder that litert-torch converted. Its cache stays on the GPU."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from common import open_model, open_tokenizer, printable
from tflite_gl import GLDelegate

FIRST_KEYS = "kv_cache_k_0"


class Decoder:
    """A model with the signatures `decode` and `prefill...`, which share a key-value cache."""

    def __init__(self, model: Path, delegate: GLDelegate) -> None:
        interpreter = open_model(model, [delegate])
        inputs = {
            name: interpreter.get_signature_runner(name).get_input_details()
            for name in interpreter.get_signature_list()
        }
        if not {"tokens", "input_pos", FIRST_KEYS} <= set(inputs.get("decode", ())):
            sys.exit(f"{model} has no signature `decode` with tokens, input_pos and {FIRST_KEYS}.")
        self._signatures = {
            int(details["tokens"]["shape"][-1]): name
            for name, details in inputs.items()
            if name.startswith("prefill") and "tokens" in details
        } | {1: "decode"}
        # The keys are [batch, time, heads, depth] or [batch, heads, time, depth].
        self.context = int(max(inputs["decode"][FIRST_KEYS]["shape"][1:3]))
        self._takes_mask = "mask" in inputs["decode"]
        self._runner, self._position = delegate.stateful_runner(interpreter), 0

    def warm_up(self) -> None:
        """Compiles every signature, so that no timing includes that."""
        for length in self._signatures:
            self._position = 0
            self._run([0], length)
        self._runner.reset()
        self._position = 0

    def prefill(self, tokens: list[int]) -> None:
        while tokens:
            fitting = [n for n in sorted(self._signatures) if self._position + n <= self.context]
            length = next((n for n in fitting if n >= len(tokens)), fitting[-1])
            self._run(tokens[:length], length)
            tokens = tokens[length:]

    def continuation(self, token: int) -> Iterator[int]:
        """The likeliest next token, again and again, until the context is full."""
        while self._position < self.context:
            token = int(self._run([token], 1)["logits"].argmax())
            yield token

    def _run(self, tokens: list[int], length: int) -> dict[str, np.ndarray]:
        """Padding does no harm: no token sees a later one, and the next run overwrites it."""
        positions = np.arange(self._position, self._position + length, dtype=np.int32)
        inputs = {"tokens": [tokens + [0] * (length - len(tokens))], "input_pos": positions}
        if self._takes_mask:
            is_later = np.arange(self.context) > positions[:, None]
            inputs["mask"] = np.where(is_later, -np.inf, 0).astype(np.float32)[None, None]
        self._position += len(tokens)
        return self._runner.run(self._signatures[length], **inputs)


def print_speed(stage: str, tokens: int, seconds: float) -> None:
    if tokens:
        print(f"{stage}: {tokens} tokens, {tokens / seconds:.1f} a second", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokenizer", type=Path, help="its tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")

    tokenizer = open_tokenizer(arguments.tokenizer)
    ends = {n for n, token in tokenizer.added_tokens.items() if token.special}
    prompt = tokenizer.encode(arguments.prompt, padding=None, truncation=None).ids
    decoder = Decoder(arguments.model, GLDelegate())
    if not 0 < len(prompt) <= decoder.context:
        sys.exit(f"The prompt has {len(prompt)} tokens; this model takes 1 to {decoder.context}.")
    decoder.warm_up()

    start = time.perf_counter()
    decoder.prefill(prompt[:-1])
    prefilled = time.perf_counter()
    print(arguments.prompt, end="", flush=True)
    stream, count = tokenizer.decode_stream(prompt), 0
    for _, token in zip(range(arguments.tokens), decoder.continuation(prompt[-1]), strict=False):
        count += 1
        if token in ends:
            break
        lines = (stream.step(token) or "").split("\n")
        print("\n".join(map(printable, lines)), end="", flush=True)
    print(flush=True)
    print_speed("Prefill", len(prompt) - 1, prefilled - start)
    print_speed("Decoding", count, time.perf_counter() - prefilled)


if __name__ == "__main__":
    main()
