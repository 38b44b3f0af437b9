"""Reads the header of a `.litertlm` bundle, the format in which language models are published."""

import importlib
import os
import struct
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple

from tflite_gl.errors import BadFileError, MissingPackageError

MAGIC = b"LITERTLM"
# The preamble has the magic, a version of three numbers, padding, and the end of the header.
_PREAMBLE = struct.Struct("<8s3I4xQ")
_MAJOR_VERSION, _MAX_HEADER_BYTES, _MAX_ENTRIES = 1, 2**20, 1024


class Section(NamedTuple):
    kind: str
    """The section's type in the schema's AnySectionDataType, such as TFLiteModel."""
    model_type: str
    """The model that the section belongs to, such as prefill_decode or vision_encoder."""
    start: int
    size: int

    @property
    def name(self) -> str:
        """The name by which a path selects a model, as in `gemma.litertlm/embedder.tflite`."""
        return f"{self.model_type.replace('/', '_')}.tflite"


def import_text_extra(module: str) -> ModuleType:
    """Imports a module of the extra `text`, or raises an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackageError(
            f"a .litertlm bundle needs the extra `text` ({error}): "
            "install tflite-gl again as `tflite-gl[text]`"
        ) from None


def read_sections(file: IO[bytes], path: Path) -> list[Section]:
    """Returns a bundle's sections. Raises BadFileError if the header is invalid."""
    file.seek(0)
    if not (preamble := file.read(_PREAMBLE.size)).startswith(MAGIC):
        raise BadFileError(f"{path}: not a bundle; download the model's plain .litertlm file")
    schema = import_text_extra("litert_lm_builder.litertlm_header_schema_py_generated")
    try:
        _, major, _, _, end = _PREAMBLE.unpack(preamble)
        header = file.read(min(max(end - _PREAMBLE.size, 0), _MAX_HEADER_BYTES))
        entries = schema.LiteRTLMMetaData.GetRootAs(header).SectionMetadata()
        count = min(entries.ObjectsLength(), _MAX_ENTRIES)
        sections = [_section(entries.Objects(number), schema) for number in range(count)]
    except (struct.error, TypeError, ValueError, AttributeError, IndexError):
        raise BadFileError(f"{path}: the bundle's header is cut short or damaged") from None
    if major != _MAJOR_VERSION:
        raise BadFileError(f"{path}: the bundle's format has the unknown version {major}")
    size = file.seek(0, os.SEEK_END)
    if not sections or any(each.size < 0 or each.start + each.size > size for each in sections):
        raise BadFileError(f"{path}: the bundle is cut short or damaged")
    return sections


def _section(entry: Any, schema: ModuleType) -> Section:
    kinds = {
        number: name for name, number in vars(schema.AnySectionDataType).items() if name[0] != "_"
    }
    model_type = "prefill_decode"  # the oldest bundles do not name the type
    for item in map(entry.Items, range(min(entry.ItemsLength(), _MAX_ENTRIES))):
        if item.Key() == b"model_type" and item.ValueType() == schema.VData.StringValue:
            (text := schema.StringValue()).Init(item.Value().Bytes, item.Value().Pos)
            model_type = text.Value().decode().lower().removeprefix("tf_lite_")
    start = entry.BeginOffset()
    return Section(kinds.get(entry.DataType(), ""), model_type, start, entry.EndOffset() - start)
