"""Gets a model's node support decisions and schedules from the disk cache, or the compiler.

A warm start never imports the compiler, since the import takes as long as compiling a small model.
"""

import contextlib
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tflite_gl.abi.identity import arrays_of, digest_of
from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.compiler.claiming.rules import Rules, Verdict
from tflite_gl.compiler.collector import collector_paused
from tflite_gl.compiler.schedule import Schedule
from tflite_gl.compiler.specs import PartitionSpec, Spec
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.kernels.logical.constants import recording_reads
from tflite_gl.kernels.target import Target
from tflite_gl.runtime.cache import Cache, code_fingerprint
from tflite_gl.runtime.serialization import ModelArrays, deserialize, serialize

T = TypeVar("T")
_LOG = logging.getLogger("tflite_gl")
_FOLDER = "schedules"
_MAX_FILES, _MAX_FILE_BYTES, _MAX_BYTES = 1024, 2**25, 2**28
# The share of those limits that a model may store before the folder is pruned again.
_PRUNING_INTERVAL = 1 / 16


class Compilation:
    """Compiles one model's graphs, and caches the results on disk.

    An entry's key is a SHA-256 of our sources, the model's structure, the spec and the target. The
    entry also lists the constants whose values the compiler read, with a hash of those values. It
    is used only if they are still the same, so a warm start need not read any other weights.
    """

    def __init__(self, model: Sequence[SubgraphInfo], cache: Cache) -> None:
        self._model, self._cache, self._arrays = model, cache, ModelArrays(arrays_of(model))
        # Tensors that share a buffer are merged, so the overlaps are part of the structure.
        self._digest = digest_of(model) + serialize(self._arrays.overlaps) if cache.folder else b""
        self._stored_since_pruning = _PRUNING_INTERVAL

    def verdicts(self, handles: Sequence[Handles], rules: Rules) -> list[Verdict]:
        def judge() -> list[Verdict]:
            from tflite_gl.compiler.claiming.verdicts import judge_model

            return judge_model(self._model, handles, rules)

        nodes = [node for subgraph in self._model for node in subgraph.nodes]
        facts = rules.capacity, rules.strict, bytes(map(rules.is_excluded, nodes))
        return self._cached(facts, nodes, judge)

    def schedule(self, spec: Spec, target: Target, *, may_store: bool) -> Schedule:
        def compile_graph() -> Schedule:
            from tflite_gl.compiler.scheduling import make_schedule
            from tflite_gl.compiler.translation import build_graph

            return make_schedule(*build_graph(spec, target), target)

        if isinstance(spec, PartitionSpec):
            return self._cached((spec.key(), target), spec.shared(), compile_graph, may_store)
        return self._cached((spec, target), (), compile_graph, may_store)

    @collector_paused()
    def _cached(
        self, facts: object, shared: Sequence[Any], make: Callable[[], T], may_store: bool = True
    ) -> T:
        """Returns a result from the cache, or else calls `make` and caches its result.

        The key covers the model and `facts`. Objects in `shared` are stored as references.
        """
        if not self._cache.folder:
            return make()
        key = f"{code_fingerprint()} {hashlib.sha256(self._digest + serialize(facts)).hexdigest()}"
        header, _, content = (self._cache.load(_FOLDER, key) or b"").partition(b"\n")
        with contextlib.suppress(ValueError, TypeError, LookupError):
            if header == self._header(key, json.loads(header)["read"]):
                stored: T = deserialize(content, shared, self._arrays.arrays)
                return stored
        with recording_reads() as addresses:
            result = make()
        if may_store:
            self._store(key, self._header(key, self._arrays.holding(addresses)), result, shared)
        return result

    def _header(self, key: str, read: list[int]) -> bytes:
        # The key is in no file. As a salt, it keeps a few weights from being guessed by their hash.
        digest = hashlib.sha256(key.encode())
        for number in read:
            digest.update(self._arrays.arrays[number].tobytes())
        return json.dumps({"read": read, "sha256": digest.hexdigest()}).encode()

    def _store(self, key: str, header: bytes, result: object, shared: Sequence[Any]) -> None:
        try:
            content = serialize(result, shared, self._arrays)
        except (TypeError, RecursionError) as error:
            _LOG.debug("Could not cache a schedule: %s", error)
            return
        if len(content) <= _MAX_FILE_BYTES:
            self._cache.store(_FOLDER, key, header + b"\n" + content)
            # Pruning lists the whole folder, which is too slow to do for each of many partitions.
            self._stored_since_pruning += max(1 / _MAX_FILES, len(content) / _MAX_BYTES)
            if self._stored_since_pruning >= _PRUNING_INTERVAL:
                self._cache.prune(_FOLDER, _MAX_FILES, _MAX_BYTES)
                self._stored_since_pruning = 0
