"""A language model's bundle, mapped into memory: a `.litertlm` file or MediaPipe's `.task` zip."""

import contextlib
import io
import mmap
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from tflite_gl.abi.held_file import HeldFile
from tflite_gl.errors import BadFileError
from tflite_gl.files import litertlm, opening
from tflite_gl.files.flatbuffer import DAMAGE_ERRORS
from tflite_gl.files.mapped_model import MappedModel

_TASK_DECODER, _TASK_MODEL_PREFIX = "TF_LITE_PREFILL_DECODE", "TF_LITE_"
_TASK_KINDS = {"TOKENIZER_MODEL": "SP_Tokenizer", "METADATA": "LlmParameters"}
# A zip member's own header. It ends with the lengths of the name and the extra field that follow.
_LOCAL_HEADER = struct.Struct("<26xHH")


class Part(NamedTuple):
    """A section of a `.litertlm` or `.task` bundle, with its bytes.

    `kind`, `model_type` and `name` mean the same as in `litertlm.Section`.
    """

    kind: str
    model_type: str
    name: str
    data: memoryview


class BundleFile:
    """A mapped bundle. Nothing is read until it is used, except that a pipe is read whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._held: HeldFile | None = None
        self._map: mmap.mmap | None = None
        with opening.opened(path) as file:
            if isinstance(file, io.BytesIO):
                content = memoryview(file.getvalue())
            else:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._held, content = HeldFile(path), memoryview(self._map)
            self._parts = self._task_parts(file, content) or [
                Part(each.kind, each.model_type, each.name, content[each.start :][: each.size])
                for each in litertlm.read_sections(file, path)
            ]
        self.models = {each.model_type: each for each in self._parts if each.kind == "TFLiteModel"}

    def section(self, kind: str, model_type: str | None = None) -> memoryview | None:
        """Returns the bytes of the first section of this kind, or None if there is none.

        If `model_type` is given, only that model's sections are considered.
        """
        found = (p for p in self._parts if p.kind == kind and model_type in (None, p.model_type))
        return next((part.data for part in found), None)

    def model(self, model_type: str) -> MappedModel:
        self.require_unchanged()
        with self.damage_explained(model_type):
            weights = self.section("TFLiteWeights", model_type)
            return MappedModel(self.models[model_type].data, weights)

    @contextlib.contextmanager
    def damage_explained(self, model_type: str) -> Iterator[None]:
        """Turns errors from parsing a damaged model into a BadFileError with a one-line message."""
        try:
            yield
        except BadFileError:
            raise
        except (*DAMAGE_ERRORS, ValueError, KeyError, AttributeError) as error:
            cause = (
                f": {error}" if type(error) is ValueError else ""
            )  # the others name only offsets
            raise BadFileError(f"{self.path}: its {model_type} model is damaged{cause}") from None

    def require_unchanged(self) -> None:
        """Raises RuntimeError if the file was overwritten, since reading it could then crash."""
        if self._held:
            self._held.require_unchanged()

    def drop_pages(self) -> None:
        """Takes the pages that were read out of this process's memory. They come back on demand."""
        if self._map and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)

    def _task_parts(self, file: IO[bytes], content: memoryview) -> list[Part]:
        if not opening.is_zip(bytes(content[:8])):
            return []
        with opening.zip_errors_explained(self.path), zipfile.ZipFile(file) as archive:
            if _TASK_DECODER not in archive.namelist():
                raise BadFileError(f"{self.path}: this .task bundle holds no language model")
            opening.UnpackingLimit(len(content)).count(archive.infolist())
            return [_task_part(archive, entry, content) for entry in archive.infolist()]


def _task_part(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, content: memoryview) -> Part:
    name = entry.filename
    kind = "TFLiteModel" if name.startswith(_TASK_MODEL_PREFIX) else _TASK_KINDS.get(name, "")
    with archive.open(entry) as member:
        if entry.compress_type == zipfile.ZIP_STORED:
            lengths = _LOCAL_HEADER.unpack_from(content, entry.header_offset)
            data = content[entry.header_offset + _LOCAL_HEADER.size + sum(lengths) :]
        else:
            data = memoryview(member.read(entry.file_size))
    return Part(kind, name.removeprefix(_TASK_MODEL_PREFIX).lower(), name, data[: entry.file_size])


def mapped_member(path: Path) -> MappedModel | None:
    """Returns the model that a path names, if that is a member of a language model's bundle."""
    if opening.file_of(path) != path.parent:
        return None
    try:
        bundle = BundleFile(path.parent)
    except BadFileError:  # it is another kind of bundle, or reading it again will say what is wrong
        return None
    named = (part.model_type for part in bundle.models.values() if part.name == path.name)
    return next(map(bundle.model, named), None)
