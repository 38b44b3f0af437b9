"""Ranks sentences by their likeness to a query, with an encoder such as MiniLM."""

import argparse
import sys
from pathlib import Path

import numpy as np
from tokenizers import Padding, Truncation

from common import load, open_tokenizer, printable
from tflite_gl import GLDelegate


def embed(interpreter, encoding) -> np.ndarray:
    """Returns the mean of a sentence's token vectors, scaled to a length of 1."""
    given = (encoding.ids, encoding.attention_mask)
    for detail, values in zip(interpreter.get_input_details(), given, strict=True):
        interpreter.set_tensor(detail["index"], np.array([values], detail["dtype"]))
    interpreter.invoke()
    (vectors,) = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    mean = vectors[np.array(encoding.attention_mask, bool)].mean(axis=0)
    return mean / np.linalg.norm(mean)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="takes tokens and a mask, and gives vectors")
    parser.add_argument("tokenizer", type=Path, help="its tokenizer.json")
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")

    tokenizer = open_tokenizer(arguments.tokenizer)
    interpreter = load(arguments.model, [GLDelegate()])
    shapes = [detail["shape"].tolist() for detail in interpreter.get_input_details()]
    if len(shapes) != 2 or shapes[0] != shapes[1] or shapes[0][:-1] != [1]:
        sys.exit(f"The model must take tokens and a mask, both [1, length]. It takes {shapes}.")
    length, texts = shapes[0][1], [arguments.query, *arguments.sentences]
    encodings = tokenizer.encode_batch(
        texts, padding=Padding(length=length), truncation=Truncation(length)
    )
    if any(encoding.attention_mask[-1] for encoding in encodings):
        print(f"Only a sentence's first {length} tokens count.", file=sys.stderr)

    query, *others = (embed(interpreter, encoding) for encoding in encodings)
    likeness = np.array(others) @ query
    for index in np.argsort(-likeness, kind="stable"):
        print(f"{likeness[index]:5.2f}  {printable(arguments.sentences[index])}")


if __name__ == "__main__":
    main()
