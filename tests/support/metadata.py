"""Adds TFLite metadata and label files to a model, as tflite-support's populator does."""

import io
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kit.models import assemble, pack

AXIS_LABELS, VALUE_LABELS, VOCABULARY = 2, 3, 5


def described(name="", description="", *, mean=None, std=None, files=None):
    """Returns a TensorMetadata table. `files` maps each associated file's name to its type."""
    options = {0: np.float32(mean or []), 1: np.float32(std or [])}
    units = [] if mean is None else [{0: 1, 1: options}]
    return {0: name, 1: description, 4: units, 6: [{0: n, 2: t} for n, t in (files or {}).items()]}


def with_metadata(graph, inputs, outputs, files=None, name="a model", method=zipfile.ZIP_STORED):
    """Returns a model's bytes. `inputs` and `outputs` are lists of results of `described`."""
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, {0: name, 3: [{2: inputs, 3: outputs}]}), b"M001")
    model = assemble([graph])
    model.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.buffers))]
    model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    file = io.BytesIO(pack(model))
    with zipfile.ZipFile(file, "a", method) as archive:
        for file_name, content in (files or {}).items():
            archive.writestr(file_name, content)
    return file.getvalue()


def _write(builder, value):
    """Writes a string, a vector, or a table given as a dict by field number. Integers are bytes."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_write(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {n: _write(builder, item) for n, item in value.items() if not isinstance(item, int)}
    builder.StartObject(max(value) + 1)
    for field, item in value.items():
        if field in offsets:
            builder.PrependUOffsetTRelativeSlot(field, offsets[field], 0)
        else:
            builder.PrependUint8Slot(field, item, 0)
    return builder.EndObject()
