"""Reads a model's labels from a text file."""

import re
import sys
from pathlib import Path

NUMBERED = re.compile(r"(\d+)[\s:,]+(.+)")


def read_labels(path: Path, classes: int | None = None) -> list[str]:
    """Reads a file that has one label on each line, either in order or after its class number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"Cannot read the labels in {path}, which must be UTF-8 text: {error}")
    labels = [" ".join(line.split()) for line in text.strip().splitlines()]
    numbered = [NUMBERED.fullmatch(label) for label in labels if label]
    if numbered and all(numbered):
        names = {int(match[1]): match[2] for match in numbered}
        count = classes or min(max(names) + 1, 2**16)
        return [names.get(index, f"class {index}") for index in range(count)]
    if classes and len(labels) != classes:
        labels = [label for label in labels if label]
    if classes and len(labels) != classes:
        sys.exit(
            f"{path} has {len(labels)} labels, and the model has {classes} classes. Give one "
            "line for each class (many ImageNet models start with 'background')."
        )
    return labels
