"""The sections of a `.litertlm` bundle, in which language models are published."""

import importlib
import os
import struct
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple

from tflite_gl.errors import BadFileError, MissingPackageError

MAGIC = b"LITERTLM"
# The magic, three numbers of the version, padding, and where the header ends.
_PREAMBLE = struct.Struct("<8s3I4xQ")
_MAJOR_VERSION, _MAX_HEADER_BYTES, _MAX_ENTRIES = 1, 2**20, 1024


class Section(NamedTuple):
    kind: str
    """As the schema's AnySectionDataType names it."""
    model_type: str
    """Of a model, without its prefix: prefill_decode, embedder, vision_encoder..."""
    start: int
    size: int


def import_text_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackageError(
            f"a .litertlm bundle needs the extra `text` ({error}): "
            "install tflite-gl again as `tflite-gl[text]`"
        ) from None


def read_sections(file: IO[bytes], path: Path) -> list[Section]:
    file.seek(0)
    if not (preamble := file.read(_PREAMBLE.size)).startswith(MAGIC):
        raise BadFileError(f"{path}: not a .litertlm bundle")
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
    if any(
        each.kind == "TFLiteWeights" and each.model_type == "prefill_decode" for each in sections
    ):
        raise BadFileError(f"{path}: its weights lie outside its model, where no Interpreter looks")
    return sections


def _section(entry: Any, schema: ModuleType) -> Section:
    kinds = {
        number: name for name, number in vars(schema.AnySectionDataType).items() if name[0] != "_"
    }
    model_type = "prefill_decode"  # the first bundles name none
    for item in map(entry.Items, range(min(entry.ItemsLength(), _MAX_ENTRIES))):
        if item.Key() == b"model_type" and item.ValueType() == schema.VData.StringValue:
            (text := schema.StringValue()).Init(item.Value().Bytes, item.Value().Pos)
            model_type = text.Value().decode().lower().removeprefix("tf_lite_")
    start = entry.BeginOffset()
    return Section(kinds.get(entry.DataType(), ""), model_type, start, entry.EndOffset() - start)
