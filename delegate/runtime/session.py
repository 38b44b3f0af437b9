"""A session is a delegate's work on one interpreter. Its subgraphs keep it alive."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflite_gl.abi.members import points_to_context
from tflite_gl.abi.reading import read_model
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler.claiming.rules import Rules
from tflite_gl.compiler.claiming.variables import find_handles
from tflite_gl.errors import DelegateError
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.records import SessionRecord, SubgraphRecord
from tflite_gl.runtime.subgraph import DelegatedSubgraph
from tflite_gl.runtime.tensors import SubgraphTensors
from tflite_gl.runtime.workspace import Workspace


class Session:
    def __init__(self, engine: Engine, first: Subgraph) -> None:
        """Judges the whole model, before its first subgraph is delegated."""
        self.records: list[SubgraphRecord] = []
        self.tensors: list[SubgraphTensors] = []
        """Of each subgraph."""
        self.has_runner = False
        self.lock = threading.RLock()
        """Held by a runner while it uses the interpreter."""
        self._subgraphs = weakref.WeakSet[DelegatedSubgraph]()
        with first.all_subgraphs() as subgraphs:
            model = read_model(subgraphs)
        self.workspace = Workspace(engine, model)
        self.record = SessionRecord(self.records, self.workspace.model_key, self.workspace.target)
        rules = Rules(engine.target.limits.tensor_texels, engine.is_excluded, engine.options.strict)
        handles = find_handles(model, rules)
        judged = zip(
            model, handles, self.workspace.compilation.verdicts(handles, rules), strict=True
        )
        self._judged = dict(zip((member.address for member in subgraphs), judged, strict=True))

    @property
    def needs_the_gpu(self) -> bool:
        """Whether moving its interpreter to the CPU would lose state or a binding."""
        return self.has_runner or bool(self.workspace.bindings.by_index)

    def open_subgraph(self, subgraph: Subgraph) -> DelegatedSubgraph:
        judged = self._judged[subgraph.address]
        delegated = DelegatedSubgraph(subgraph, *judged, self.workspace, owner=self)
        self.records.append(delegated.record)
        self.tensors.append(delegated.tensors)
        self._subgraphs.add(delegated)
        return delegated

    @property
    def is_open(self) -> bool:
        """False once the runtime has destroyed the interpreter, whose memory is then gone."""
        return all(tensors.subgraph.is_open for tensors in self.tensors)

    def prepare_for_bindings(self) -> None:
        """Builds the plans for new bindings, so that the first frame does not wait for that."""
        gc.collect()  # or the collector could destroy a dropped interpreter as we read its weights
        with contextlib.suppress(DelegateError):  # invoke will say why
            for subgraph in list(self._subgraphs) if self.is_open else ():
                for partition in subgraph.partitions:
                    partition.prepare_for_bindings()

    def can_bind(self, index: int, name: str, *, is_input: bool) -> bool:
        """Whether a node on the GPU would use a tensor's texture. It raises if none ever could."""
        having = [tensors for tensors in self.tensors if tensors.has(index, name)]
        if not having:
            raise DelegateError("the interpreter does not have it")
        return any(tensors.can_bind(index, is_input=is_input) for tensors in having)

    def subgraph(self, number: int) -> tuple[SubgraphTensors, SubgraphRecord]:
        pairs = zip(self.tensors, self.records, strict=True)
        return next(pair for pair in pairs if pair[0].info.index == number)


class Sessions:
    """Those of one delegate."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._live = weakref.WeakValueDictionary[int, Session]()
        self._past: list[SessionRecord] = []
        self.keeps_records = False
        """Whether records outlast their interpreters. Otherwise only the latest one's do."""

    def open_subgraph(self, subgraph: Subgraph) -> DelegatedSubgraph:
        key = subgraph.interpreter_key
        # A session that the collector has not freed yet may have a dead interpreter's key.
        if subgraph.is_first or (session := self._live.get(key)) is None:
            session = Session(self._engine, subgraph)
            with self._lock:
                self._live[key] = session
                self._past = [*self._past, session.record][0 if self.keeps_records else -1 :]
        return session.open_subgraph(subgraph)

    def live(self) -> list[Session]:
        with self._lock:
            return [session for session in self._live.values() if session.is_open]

    def of(self, interpreter: int) -> Session | None:
        """The session of the C++ interpreter at an address."""
        firsts = ((s, tensors.subgraph) for s in self.live() for tensors in s.tensors[:1])
        return next(
            (s for s, first in firsts if points_to_context(interpreter, first.address)), None
        )

    def owner_of(self, detail: Mapping[str, Any]) -> Session:
        """The one session that has the tensor which an entry of the details describes."""
        if len(self._having(detail)) > 1:
            gc.collect()  # one may be of an interpreter that the program has dropped
        found = self._having(detail)
        if not found:
            raise DelegateError("no interpreter of this delegate has it")
        if len(found) > 1:
            raise DelegateError("several interpreters have such a tensor: pass interpreter=")
        return found[0]

    def _having(self, detail: Mapping[str, Any]) -> list[Session]:
        index, shape = int(detail["index"]), tuple(detail["shape"])
        named = [
            (session, tensors.subgraph.type_and_shape(index))
            for session in self.live()
            for tensors in session.tensors
            if tensors.has(index, detail["name"])
        ]
        alike = [each for each in named if each[1] == (np.dtype(detail["dtype"]).name, shape)]
        return list(dict.fromkeys(session for session, _ in alike or named))

    def records(self) -> list[SessionRecord]:
        """Of each live interpreter, or else of the last one, which may have failed to load."""
        live = [session.record for session in self.live()]
        return live if live and not self.keeps_records else self._past
