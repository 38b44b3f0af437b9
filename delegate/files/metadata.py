"""Reads TFLite's model metadata: the tensors' names, their normalization and their labels.

The metadata is a FlatBuffer of its own (tflite-support's metadata_schema.fbs) in one of the
model's buffers. The label files that it names are in a zip archive at the end of the model's file.
"""

import contextlib
import io
import math
import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from tflite_gl.files.flatbuffer import DAMAGE_ERRORS, Content, Table

# Field numbers in TFLite's schema.fbs.
_MODEL_SUBGRAPHS, _MODEL_BUFFERS, _MODEL_METADATA = 2, 4, 6
_SUBGRAPH_TENSORS, _SUBGRAPH_INPUTS, _SUBGRAPH_OUTPUTS = 0, 1, 2
_BUFFER_DATA, _BUFFER_OFFSET, _BUFFER_SIZE = 0, 1, 2
_TENSOR_SHAPE, _ENTRY_BUFFER = 0, 1
# Field numbers and enum values in metadata_schema.fbs.
_NAME, _DESCRIPTION, _SUBGRAPH_METADATA = 0, 1, 3
_INPUT_METADATA, _OUTPUT_METADATA = 2, 3
_PROCESS_UNITS, _ASSOCIATED_FILES = 4, 6
_OPTIONS_TYPE, _OPTIONS, _NORMALIZATION_OPTIONS, _MEAN, _STD = 0, 1, 1, 0, 1
_FILE_TYPE, _AXIS_LABELS, _VALUE_LABELS = 2, 2, 3

# These lie far above what real models need, and keep a damaged one from taking time or memory.
_MAX_METADATA_BYTES = _MAX_ARCHIVE_BYTES = 2**23
_MAX_LABEL_BYTES, _MAX_TEXT_BYTES = 2**22, 2**12
_MAX_VECTOR_LENGTH, _MAX_ENTRIES = 1024, 64
# zipfile raises a RuntimeError for an encrypted member, and a KeyError for a missing one.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    KeyError,
    ValueError,
    OverflowError,
)
_NUMBERED_LABEL = re.compile(r"(\d{1,9})[\s:,]+(.+)")


@dataclass(frozen=True)
class Normalization:
    """The normalization that an input needs: the model expects `(x - mean) / std`.

    `mean` and `std` each have one value, or one for each channel. A quantized model has the same
    values as its float original, and its input is quantized after it is normalized.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class TensorMetadata:
    """The description of one of a model's inputs or outputs."""

    name: str
    description: str
    normalization: Normalization | None
    labels: list[str] | None
    """The class names. If the model has labels in several languages, these are in the first."""


@dataclass(frozen=True)
class ModelMetadata:
    """A model's description of itself. The mappings' keys are tensor indices in subgraph 0."""

    name: str
    description: str
    inputs: Mapping[int, TensorMetadata]
    outputs: Mapping[int, TensorMetadata]

    @property
    def labels(self) -> list[str] | None:
        """The labels of the first output that has any."""
        return next((each.labels for each in self.outputs.values() if each.labels), None)


def read_metadata(model: Content | str | os.PathLike[str]) -> ModelMetadata | None:
    """Returns the metadata of a model, given as bytes or a path, or None if it has none.

    It never raises. Damaged metadata counts as none, and an invalid normalization or label file is
    left out. A file is mapped, so its weights are not read.
    """
    with contextlib.suppress(OSError, ValueError, *DAMAGE_ERRORS):
        if isinstance(model, bytes | mmap.mmap):
            return _parse(model)
        if (path := Path(model)).is_file():  # opening a pipe could block
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                return _parse(content)
    return None


def _parse(content: Content) -> ModelMetadata | None:
    if content[4:8] != b"TFL3" or not (root := _metadata_table(content)):
        return None
    graph, label_files = Table(content).element(_MODEL_SUBGRAPHS, 0), _LabelFiles(content)
    described = root.element(_SUBGRAPH_METADATA, 0)

    def tensors(graph_field: int, metadata_field: int) -> Iterator[tuple[int, TensorMetadata]]:
        indices = graph.numbers(graph_field, "i", _MAX_VECTOR_LENGTH)
        # Entries belong to tensors by position, so a list of another length cannot be matched.
        if described.span(metadata_field)[1] == len(indices):
            for index, entry in zip(indices, described.tables(metadata_field), strict=True):
                tensor = graph.element(_SUBGRAPH_TENSORS, index)
                shape = tensor.numbers(_TENSOR_SHAPE, "i", _MAX_ENTRIES)
                details = _normalization(entry, shape), _labels(entry, shape, label_files)
                yield index, TensorMetadata(*_name_and_description(entry), *details)

    return ModelMetadata(
        *_name_and_description(root),
        inputs=dict(tensors(_SUBGRAPH_INPUTS, _INPUT_METADATA)),
        outputs=dict(tensors(_SUBGRAPH_OUTPUTS, _OUTPUT_METADATA)),
    )


def _metadata_table(content: Content) -> Table | None:
    """Finds the buffer that holds the metadata, and returns its root table."""
    model = Table(content)
    for entry in islice(model.tables(_MODEL_METADATA), _MAX_ENTRIES):
        if entry.text(_NAME, _MAX_TEXT_BYTES) == "TFLITE_METADATA":
            buffer = model.element(_MODEL_BUFFERS, entry.number(_ENTRY_BUFFER, "I"))
            start, size = buffer.span(_BUFFER_DATA)
            if not size:  # a large model keeps its buffers after the FlatBuffer
                start, size = buffer.number(_BUFFER_OFFSET, "Q"), buffer.number(_BUFFER_SIZE, "Q")
            if size <= _MAX_METADATA_BYTES and content[start + 4 : start + 8] == b"M001":
                return Table(content[start : start + size])
    return None


def _name_and_description(table: Table) -> tuple[str, str]:
    return table.text(_NAME, _MAX_TEXT_BYTES), table.text(_DESCRIPTION, _MAX_TEXT_BYTES)


def _normalization(entry: Table, shape: tuple[int, ...]) -> Normalization | None:
    """Returns a tensor's normalization, unless it is missing or cannot be applied."""
    for unit in islice(entry.tables(_PROCESS_UNITS), _MAX_ENTRIES):
        is_normalization = unit.number(_OPTIONS_TYPE, "B") == _NORMALIZATION_OPTIONS
        if is_normalization and (options := unit.table(_OPTIONS)):
            mean, std = (options.numbers(f, "f", _MAX_VECTOR_LENGTH) for f in (_MEAN, _STD))
            # The channels come last, or right after the batch.
            fits = any({len(mean), len(std)} <= {1, size} for size in (1, *shape[1:2], *shape[-1:]))
            if mean and std and fits and all(std) and all(map(math.isfinite, mean + std)):
                return Normalization(mean, std)
    return None


class _LabelFiles:
    """Reads text files from the archive at the end of a model, up to a total size limit."""

    def __init__(self, content: Content) -> None:
        self._content, self._bytes_left = content, _MAX_LABEL_BYTES

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        # Given the whole model, zipfile would read all of it for a damaged directory size.
        return zipfile.ZipFile(io.BytesIO(self._content[-_MAX_ARCHIVE_BYTES:]))

    def read(self, name: str) -> str:
        """Returns a file's text, which is empty if it is missing, damaged or too large."""
        with contextlib.suppress(*_ZIP_ERRORS):
            member = self._archive.getinfo(name)
            # Other methods inflate without a bound, whatever size the member declares.
            is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if is_bounded and member.file_size <= self._bytes_left:
                self._bytes_left -= member.file_size
                return self._archive.open(member).read(member.file_size).decode("utf-8-sig")
        return ""


def _labels(entry: Table, shape: tuple[int, ...], files: _LabelFiles) -> list[str] | None:
    for file in islice(entry.tables(_ASSOCIATED_FILES), _MAX_ENTRIES):
        if (kind := file.number(_FILE_TYPE, "b")) in (_AXIS_LABELS, _VALUE_LABELS):
            text = files.read(file.text(_NAME, _MAX_TEXT_BYTES))
            return _split_labels(text, shape if kind == _AXIS_LABELS else ()) or None
    return None


def _split_labels(text: str, class_counts: tuple[int, ...]) -> list[str]:
    """Returns the labels in a label file, without the numbers in lines such as `0 cat`.

    An empty line normally stands for a class with no name. Empty lines are dropped if the number of
    labels matches one of `class_counts` without them, but not with them.
    """
    lines = [" ".join(line.split()) for line in text.rstrip().splitlines()]
    named = [line for line in lines if line]
    numbered = {int(match[1]): match[2] for match in map(_NUMBERED_LABEL.fullmatch, named) if match}
    if all(number in numbered for number in range(len(named))):
        return [numbered[number] for number in range(len(named))]
    return named if len(named) in class_counts and len(lines) not in class_counts else lines
