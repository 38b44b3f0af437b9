"""A session is a delegate's work on one interpreter. Its subgraphs keep it alive."""

import threading
import weakref

from tflite_gl.abi.family import read_model
from tflite_gl.abi.mapping import find_mapped_file
from tflite_gl.abi.members import points_to_context
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler.claims import Rules
from tflite_gl.compiler.variables import find_handles
from tflite_gl.compiler.verdicts import judge_model
from tflite_gl.errors import DelegateError
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.records import SubgraphRecord
from tflite_gl.runtime.stores import VariableStore, WeightStore
from tflite_gl.runtime.subgraph import DelegatedSubgraph
from tflite_gl.runtime.tensors import SubgraphTensors


class Session:
    def __init__(self, engine: Engine, first: Subgraph) -> None:
        """Judges the whole model, before its first subgraph is delegated."""
        self.engine = engine
        self.records: list[SubgraphRecord] = []
        self.tensors: list[SubgraphTensors] = []
        """Of each subgraph."""
        with first.family() as family:
            model = read_model(family)
        self.weights = WeightStore(engine, find_mapped_file(model))
        self.variables = VariableStore(engine)
        rules = Rules(engine.target.limits.tensor_texels, engine.is_excluded, engine.options.strict)
        handles = find_handles(model, rules)
        judged = zip(model, handles, judge_model(model, handles, rules), strict=True)
        self._judged = dict(zip((member.address for member in family), judged, strict=True))

    def open_subgraph(self, subgraph: Subgraph) -> DelegatedSubgraph:
        delegated = DelegatedSubgraph(subgraph, *self._judged[subgraph.address], self)
        self.records.append(delegated.record)
        self.tensors.append(delegated.tensors)
        return delegated

    def subgraph(self, number: int) -> tuple[SubgraphTensors, SubgraphRecord]:
        pairs = zip(self.tensors, self.records, strict=True)
        return next(pair for pair in pairs if pair[0].info.index == number)


class Sessions:
    """Those of one delegate."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._live = weakref.WeakValueDictionary[int, Session]()
        self._past: list[list[SubgraphRecord]] = []
        self.keeps_records = False
        """Whether records outlast their interpreters. Otherwise only the latest one's do."""

    def open_subgraph(self, subgraph: Subgraph) -> DelegatedSubgraph:
        key = subgraph.interpreter_key
        # A session that the collector has not freed yet may have a dead interpreter's key.
        if subgraph.is_first or (session := self._live.get(key)) is None:
            session = Session(self._engine, subgraph)
            with self._lock:
                self._live[key] = session
                self._past = [*self._past, session.records][0 if self.keeps_records else -1 :]
        return session.open_subgraph(subgraph)

    def live(self) -> list[Session]:
        with self._lock:
            return list(self._live.values())

    def of(self, interpreter: int) -> Session | None:
        """The session of the C++ interpreter at an address."""
        firsts = ((s, tensors.subgraph) for s in self.live() for tensors in s.tensors[:1])
        return next(
            (s for s, first in firsts if points_to_context(interpreter, first.address)), None
        )

    def can_bind(self, index: int, name: str, *, is_input: bool) -> bool:
        """Whether a node on the GPU would use a tensor's texture. It raises if none ever could."""
        subgraphs = [tensors for session in self.live() for tensors in session.tensors]
        having = [tensors for tensors in subgraphs if tensors.has(index, name)]
        if subgraphs and not having:
            raise DelegateError("no interpreter of this delegate has it")
        return any(tensors.can_bind(index, is_input=is_input) for tensors in having)

    def records(self) -> list[list[SubgraphRecord]]:
        """Of each live interpreter, or else of the last one, which may have failed to load."""
        live = [session.records for session in self.live()]
        return live if live and not self.keeps_records else self._past
