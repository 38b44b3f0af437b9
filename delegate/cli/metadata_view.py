"""Presents a model's TFLite metadata for `inspect`."""

from typing import Any

from tflite_gl.cli.common import print_table, say
from tflite_gl.files.metadata import ModelMetadata, TensorMetadata
from tflite_gl.text import printable

_LABELS_SHOWN = 3


def metadata_entry(metadata: ModelMetadata) -> dict[str, Any]:
    """Returns the metadata in the form that `inspect --json` prints."""

    def entry(tensor: TensorMetadata) -> dict[str, Any]:
        normalization = tensor.normalization
        return {
            "name": tensor.name,
            "description": tensor.description,
            "mean": normalization and normalization.mean,
            "std": normalization and normalization.std,
            "labels": tensor.labels,
        }

    return {
        "name": metadata.name,
        "description": metadata.description,
        "inputs": list(map(entry, metadata.inputs.values())),
        "outputs": list(map(entry, metadata.outputs.values())),
    }


def show_metadata(metadata: dict[str, Any], most: int | None) -> None:
    """Prints the result of `metadata_entry`, with at most `most` inputs and as many outputs."""
    title = ": ".join(filter(None, (metadata["name"], metadata["description"])))
    say(f"Metadata: {printable(title) or 'the model has no name'}")
    rows = [
        (side, tensor["name"], _normalization_and_labels(tensor), tensor["description"])
        for side in ("input", "output")
        for tensor in metadata[f"{side}s"][:most]
    ]
    if rows:
        print_table(("", "Name", "Normalization or labels", "Description"), rows)
    if hidden := len(metadata["inputs"]) + len(metadata["outputs"]) - len(rows):
        say(f"{hidden} more: `--all` lists them.")


def _normalization_and_labels(tensor: dict[str, Any]) -> str:
    parts = [
        f"{name} {', '.join(f'{value:g}' for value in tensor[name])}"
        for name in ("mean", "std")
        if tensor[name]
    ]
    if labels := tensor["labels"]:
        rest = f" and {len(labels) - _LABELS_SHOWN} more" if len(labels) > _LABELS_SHOWN else ""
        parts.append(", ".join(map(repr, labels[:_LABELS_SHOWN])) + rest)
    return "; ".join(parts)
