"""Completes a text with the language model in a .litertlm bundle."""

import argparse
import sys

from common import printable
from tflite_gl import LanguageModel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle")
parser.add_argument("prompt")
parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
arguments = parser.parse_args()

try:
    pieces = LanguageModel(arguments.bundle).generate(arguments.prompt, arguments.tokens)
except ValueError as error:
    sys.exit(str(error))
print(arguments.prompt, end="")
for piece in pieces:
    print("\n".join(map(printable, piece.split("\n"))), end="", flush=True)
print()
