"""A model's verdicts and schedules: from the cache folder, or else from the compiler.

A warm start never imports the compiler, which takes as long as to run it on a small model.
"""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tflite_gl.abi.identity import arrays_of, digest_of
from tflite_gl.abi.mapping import ModelMapping
from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.compiler.claiming.rules import Rules, Verdict
from tflite_gl.compiler.collector import collector_paused
from tflite_gl.compiler.partition_spec import PartitionSpec
from tflite_gl.compiler.schedule import Schedule
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.kernels.target import Target
from tflite_gl.runtime.cache import Cache, code_fingerprint
from tflite_gl.runtime.serialization import deserialize, serialize

T = TypeVar("T")
_LOG = logging.getLogger("tflite_gl")
_FOLDER = "schedules"
_MAX_FILES, _MAX_FILE_BYTES, _MAX_BYTES = 1024, 2**25, 2**28


class Compilation:
    def __init__(self, model: Sequence[SubgraphInfo], mapping: ModelMapping, cache: Cache) -> None:
        self._model, self._cache, self._arrays = model, cache, arrays_of(model)
        self._digest = digest_of(model, self._arrays, mapping.checksum) if cache.folder else b""

    def verdicts(self, handles: Sequence[Handles], rules: Rules) -> list[Verdict]:
        def judge() -> list[Verdict]:
            from tflite_gl.compiler.claiming.verdicts import judge_model

            return judge_model(self._model, handles, rules)

        nodes = [node for subgraph in self._model for node in subgraph.nodes]
        facts = rules.capacity, rules.strict, bytes(map(rules.is_excluded, nodes))
        return self._cached(facts, nodes, judge)

    def schedule(self, spec: PartitionSpec, target: Target, *, may_store: bool) -> Schedule:
        def compile_partition() -> Schedule:
            from tflite_gl.compiler.scheduling import make_schedule
            from tflite_gl.compiler.translation import build_graph

            return make_schedule(*build_graph(spec, target), target)

        return self._cached((spec.facts(), target), spec.variables, compile_partition, may_store)

    @collector_paused()
    def _cached(
        self, facts: object, shared: Sequence[Any], make: Callable[[], T], may_store: bool = True
    ) -> T:
        """`facts` and the model decide the result. It may refer to the `shared` objects."""
        if not self._cache.folder:
            return make()
        key = f"{code_fingerprint()} {hashlib.sha256(self._digest + serialize(facts)).hexdigest()}"
        if content := self._cache.load(_FOLDER, key):
            with contextlib.suppress(ValueError, TypeError):
                stored: T = deserialize(content, shared, self._arrays)
                return stored
        result = make()
        if may_store:
            self._store(key, result, shared)
        return result

    def _store(self, key: str, result: object, shared: Sequence[Any]) -> None:
        try:
            content = serialize(result, shared, self._arrays)
        except (TypeError, RecursionError) as error:
            _LOG.debug("Could not cache a schedule: %s", error)
            return
        if len(content) <= _MAX_FILE_BYTES:
            self._cache.store(_FOLDER, key, content)
            self._cache.prune(_FOLDER, _MAX_FILES, _MAX_BYTES)
