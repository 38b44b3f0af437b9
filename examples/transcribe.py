"""Turns speech into text with Whisper, as convert_model.py writes it.

The encoder leaves its cache on the GPU, where the decoder reads it and extends its own. Each step
therefore uploads only a token and its position, and reads back one number.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from common import open_model, open_tokenizer, printable
from sounds import read_clips
from tflite_gl import GLDelegate


def continuation(runner, prompt: list[int], end: int, context: int) -> Iterator[int]:
    token = prompt[0]
    for position in range(context):
        predicted = runner.run("decode", token=[[token]], position=[position])["logits"].item()
        if position + 1 < len(prompt):
            token = prompt[position + 1]
        elif (token := predicted) == end:
            return
        else:
            yield token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with model.tflite and tokenizer.json")
    parser.add_argument("sound", type=Path, help="WAV, FLAC, Ogg or MP3, at any rate")
    parser.add_argument("--language", default="en", help="its code (default: en)")
    parser.add_argument("--report", action="store_true", help="print the delegate's at the end")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")

    tokenizer = open_tokenizer(arguments.folder / "tokenizer.json")
    names = "startoftranscript", arguments.language, "transcribe", "notimestamps", "endoftext"
    *prompt, end = (tokenizer.token_to_id(f"<|{name}|>") for name in names)
    if None in (*prompt, end):
        sys.exit(f"The tokenizer is not Whisper's, or has no language {arguments.language!r}.")

    delegate = GLDelegate(strict=True)
    interpreter = open_model(arguments.folder / "model.tflite", [delegate])
    if not {"encode", "decode"} <= interpreter.get_signature_list().keys():
        sys.exit("The model lacks the signatures `encode` and `decode`.")
    sound, inputs = (
        interpreter.get_signature_runner(n).get_input_details() for n in ("encode", "decode")
    )
    caches = {name: name for name in inputs if name.startswith(("self_", "cross_"))}
    runner = delegate.stateful_runner(interpreter, caches, argmax=["logits"])

    for clip in read_clips(arguments.sound, sound["samples"]["shape"][-1]):
        runner.run("encode", samples=clip[np.newaxis])
        tokens = list(continuation(runner, prompt, end, inputs["self_k_0"]["shape"][2]))
        print(printable(tokenizer.decode(tokens).strip()), flush=True)
    if arguments.report:
        print(delegate.report(), file=sys.stderr)


if __name__ == "__main__":
    main()
