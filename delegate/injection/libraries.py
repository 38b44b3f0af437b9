"""Decides which calls of `load_delegate` get this delegate, and with what options."""

import ctypes
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_GPU_LIBRARY = re.compile(r"(tensorflowlite|tflite|litert)[_-]?gpu|gpu[_-]?(gl[_-])?delegate", re.I)
# TfLiteGpuInferencePriority's MIN_LATENCY and MIN_MEMORY_USAGE, in gpu/delegate_options.h.
_PRIORITIES_OVER_PRECISION = ("2", "3")


def options_for(library: object, given: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the options of the GLDelegate that replaces a library given to `load_delegate`.

    Returns None if the library itself should be loaded.
    """
    if library == "tflite_gl":
        googles = _from_google(given)
        return googles | {k: v for k, v in given.items() if k not in _GOOGLE_OPTIONS}
    if _GPU_LIBRARY.search(Path(str(library)).name) and not _is_there(str(library)):
        return _from_google(given)
    return None


_GOOGLE_OPTIONS = (
    "is_precision_loss_allowed",
    "precision_loss_allowed",
    "inference_preference",
    *(f"inference_priority{rank}" for rank in (1, 2, 3)),
    "experimental_flags",
    "max_delegated_partitions",
    "serialization_dir",
    "model_token",
)


def _from_google(given: Mapping[str, Any]) -> dict[str, Any]:
    """Translates the options of Google's GPU delegate, and ignores the irrelevant ones."""
    texts = {name: str(value).lower() for name, value in given.items()}
    loss = texts.get("is_precision_loss_allowed", texts.get("precision_loss_allowed"))
    options = {}
    if loss in ("1", "true") or texts.get("inference_priority1") in _PRIORITIES_OVER_PRECISION:
        options["precision"] = "fp16"
    if given.get("serialization_dir"):
        options["cache_dir"] = given["serialization_dir"]
    return options


def _is_there(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError as error:
        # If the library exists but lacks a dependency, the message names the dependency.
        names_another = ".so" in str(error) and Path(library).name not in str(error)
        return Path(library).exists() or names_another
    return True
