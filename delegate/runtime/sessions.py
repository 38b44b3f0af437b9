"""A delegate's sessions, one for each interpreter."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tflite_gl.abi.members import points_to_context
from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.abi.reading import read_model
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler.claiming.rules import Rules, Verdict
from tflite_gl.compiler.claiming.variables import find_handles
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.errors import DelegateError
from tflite_gl.runtime.delegated_subgraph import DelegatedSubgraph
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.kept import KeptStore
from tflite_gl.runtime.partition import Partition
from tflite_gl.runtime.records import SessionRecord
from tflite_gl.runtime.session import Session

_Judged = dict[int, tuple[SubgraphInfo, Handles, Verdict]]
"""Each subgraph's description and node support decisions, by its TfLiteContext's address."""


class Delegation(NamedTuple):
    """Everything that a delegate has made for one live interpreter."""

    session: Session
    subgraphs: dict[int, DelegatedSubgraph]
    partitions: list[Partition]
    store: KeptStore

    @property
    def has_bindings(self) -> bool:
        return bool(self.session.bindings.by_index)

    def can_bind(self, index: int, name: str, *, is_input: bool) -> bool:
        """Returns whether a node on the GPU would use a texture that is bound to a tensor.

        Raises DelegateError if the tensor can never be bound, as a constant cannot.
        """
        having = [each for each in self.subgraphs.values() if each.has(index, name)]
        if not having:
            raise DelegateError("the interpreter does not have it")
        return any(subgraph.can_bind(index, is_input=is_input) for subgraph in having)

    def prepare_for_bindings(self) -> None:
        """Builds the plans for new bindings, so that the first frame does not wait for them."""
        # Collect now, or the collector could destroy a dropped interpreter while we read its
        # weights.
        gc.collect()
        with contextlib.suppress(DelegateError):  # the next invoke will raise it again
            for partition in self.partitions:
                if partition.subgraph.native.is_open:
                    partition.prepare_for_bindings()


class Sessions:
    """Opens a session for each interpreter that takes the delegate, and finds it again later.

    The interpreter's callbacks own the subgraphs and partitions, which own their session. This
    class refers to them all weakly, so their textures are freed with the interpreter.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock, self.store = engine, threading.Lock(), KeptStore(engine)
        self._by_interpreter = weakref.WeakValueDictionary[int, Session]()
        self._judged = weakref.WeakKeyDictionary[Session, _Judged]()
        self._subgraphs = weakref.WeakSet[DelegatedSubgraph]()
        self._partitions = weakref.WeakSet[Partition]()
        self._past: list[SessionRecord] = []
        self.keeps_records = False
        """Whether to keep report records for all freed interpreters, and not only the latest."""

    def open_subgraph(self, native: Subgraph) -> DelegatedSubgraph:
        # A session that the collector has not freed yet may have a dead interpreter's key.
        session = None if native.is_first else self._by_interpreter.get(native.interpreter_key)
        session = session or self._open_session(native)
        subgraph = DelegatedSubgraph(native, session, *self._judged[session][native.address])
        session.record.subgraphs.append(subgraph.record)
        with self._lock:
            self._subgraphs.add(subgraph)
        return subgraph

    def open_partition(
        self, subgraph: DelegatedSubgraph, nodes: tuple[int, ...], outputs: tuple[int, ...]
    ) -> Partition:
        partition = Partition(subgraph, nodes, outputs, self.store)
        with self._lock:
            self._partitions.add(partition)
        return partition

    def _open_session(self, first: Subgraph) -> Session:
        """Creates an interpreter's session, and decides which nodes of each subgraph to claim.

        That has to be decided for the whole model before any subgraph is delegated.
        """
        with first.all_subgraphs() as natives:
            model = read_model(natives)
        engine, session = self._engine, Session(self._engine, model)
        rules = Rules(engine.target.limits.tensor_texels, engine.is_excluded, engine.options.strict)
        handles = find_handles(model, rules)
        judged = zip(model, handles, session.compilation.verdicts(handles, rules), strict=True)
        with self._lock:
            self._judged[session] = dict(zip((n.address for n in natives), judged, strict=True))
            self._by_interpreter[first.interpreter_key] = session
            self._past = [*self._past, session.record][0 if self.keeps_records else -1 :]
        return session

    def live(self) -> list[Delegation]:
        """Returns a `Delegation` for each interpreter that the runtime has not destroyed."""
        with self._lock:
            sessions = list(self._by_interpreter.values())
            subgraphs, partitions = list(self._subgraphs), list(self._partitions)
        found = {session: Delegation(session, {}, [], self.store) for session in sessions}
        for subgraph in subgraphs:
            if subgraph.session in found and subgraph.native.is_open:
                found[subgraph.session].subgraphs[subgraph.info.index] = subgraph
        for partition in partitions:
            if partition.subgraph.session in found:
                found[partition.subgraph.session].partitions.append(partition)
        return [delegation for delegation in found.values() if 0 in delegation.subgraphs]

    def of(self, interpreter: int) -> Delegation | None:
        """Returns the `Delegation` for the C++ interpreter at an address, or None."""
        addresses = ((each, each.subgraphs[0].native.address) for each in self.live())
        return next((each for each, at in addresses if points_to_context(interpreter, at)), None)

    def owner_of(self, detail: Mapping[str, Any]) -> Delegation:
        """Returns the `Delegation` of the interpreter that has a tensor.

        Raises DelegateError unless exactly one has it. `detail` is the tensor's entry in
        `get_input_details()` or `get_output_details()`.
        """
        if len(self._having(detail)) > 1:
            gc.collect()  # the program may have dropped one of them
        found = self._having(detail)
        if not found:
            raise DelegateError("no interpreter of this delegate has it")
        if len(found) > 1:
            raise DelegateError("several interpreters have such a tensor: pass interpreter=")
        return found[0]

    def _having(self, detail: Mapping[str, Any]) -> list[Delegation]:
        index, kind = int(detail["index"]), (np.dtype(detail["dtype"]).name, tuple(detail["shape"]))
        named = [
            (delegation, (each.info.tensors[index].type_name, each.native.shape_of(index)))
            for delegation in self.live()
            for each in delegation.subgraphs.values()
            if each.has(index, detail["name"])
        ]
        alike = [pair for pair in named if pair[1] == kind]
        return list({delegation.session: delegation for delegation, _ in alike or named}.values())

    def records(self) -> list[SessionRecord]:
        """Returns the records of the live interpreters, or else of the last one that was made."""
        live = [delegation.session.record for delegation in self.live()]
        return live if live and not self.keeps_records else self._past
