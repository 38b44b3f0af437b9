"""The tuning file, which holds what `tflite-gl tune` found for one renderer.

Version 3 of the format has a tuning for each model under "models". The top-level "tuning" and
"layers" apply to all other models, and are the only settings in versions 1 and 2.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

from tflite_gl.kernels.target import Target
from tflite_gl.kernels.tuning import TUNING_CHOICES
from tflite_gl.runtime.cache import Cache

_VERSION = 3
# Files up to version 2 have these older names for a kernel and an operation.
_RENAMED = {"matrix_vector": "gemv", "MatrixProduct": "MatMul"}
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class TuningFile:
    """Reads and writes the tuning file. A damaged file is treated as a missing one."""

    def __init__(self, cache: Cache, renderer: str) -> None:
        self._cache, self._renderer = cache, renderer
        self._name = cache.name_for("tuning", renderer, ".json")

    @property
    def path(self) -> Path | None:
        return self._cache.folder and self._cache.folder / self._name

    def load(self, default: Target) -> tuple[Target, dict[str, Target]]:
        """Returns the target for untuned models, and each tuned model's target by model key."""
        try:
            stored = self._read()
            return _applied(stored, default), {
                key: _applied(own, default) for key, own in stored["models"].items()
            }
        except _DAMAGE:
            return default, {}

    def store(self, key: str, target: Target) -> Path | None:
        """Adds a model's tuning to the file. Returns its path, or None if it is unwritable."""
        try:
            content = self._read()
        except _DAMAGE:
            content = {"tuning": {}, "layers": {}, "models": {}}
        tuning = {name: getattr(target.tuning, name) for name in TUNING_CHOICES}
        content["models"][key] = {"tuning": tuning, "layers": target.layer_tunings}
        content |= {"version": _VERSION, "renderer": self._renderer}
        return self._cache.write(self._name, (json.dumps(content, indent=2) + "\n").encode())

    def _read(self) -> dict[str, Any]:
        stored: dict[str, Any] = json.loads(self._cache.read(self._name))
        if stored["version"] in (1, 2):
            return {"tuning": dict(stored["tuning"]), "layers": _migrated(stored), "models": {}}
        if stored["version"] != _VERSION:
            raise ValueError("it is from a later release")
        return stored | {"models": dict(stored["models"])}


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    layers = {}
    for group, choices in stored.get("layers", {}).items():  # version 1 has none
        operation, comma, rest = group.partition(",")
        kernel = {"kernel": _RENAMED[name]} if (name := choices.get("kernel")) in _RENAMED else {}
        layers[_RENAMED.get(operation, operation) + comma + rest] = choices | kernel
    return layers


def _applied(stored: dict[str, Any], target: Target) -> Target:
    from tflite_gl.kernels.ops import KERNELS  # an untuned warm start does not import this

    tuning = dataclasses.replace(target.tuning, **_valid(stored["tuning"], TUNING_CHOICES))
    choices = TUNING_CHOICES | {"kernel": tuple(kernel.name for kernel in KERNELS)}
    layers = {group: _valid(own, choices) for group, own in stored["layers"].items()}
    return dataclasses.replace(target, tuning=tuning, layer_tunings=layers)


def _valid(stored: dict[str, Any], allowed: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    return {
        name: choices[choices.index(value)]
        for name, value in stored.items()
        if value in (choices := allowed.get(name, ()))
    }
