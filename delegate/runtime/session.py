"""A session is a delegate's work on one interpreter."""

from collections.abc import Sequence

from tflite_gl.abi.identity import tuning_key
from tflite_gl.abi.mapping import ModelMapping
from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.compiler.schedule import Boundary
from tflite_gl.compiler.specs import Spec
from tflite_gl.runtime.bindings import TextureBindings
from tflite_gl.runtime.compilation import Compilation
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.records import SessionRecord
from tflite_gl.runtime.stores import VariableStore, WeightStore


class Session:
    """A delegate's state for one interpreter: the weights, variables and texture bindings.

    All of the model's plans share it. The session for the runner's helper graphs has no model.
    """

    def __init__(self, engine: Engine, model: Sequence[SubgraphInfo] = ()) -> None:
        self.engine, key = engine, tuning_key(model)
        self.target = engine.model_targets.get(key, engine.target)
        self.record = SessionRecord([], key, self.target)
        self.mapping, self.compilation = ModelMapping(model), Compilation(model, engine.cache)
        self.bindings = TextureBindings(engine.device)
        self.has_runner = False
        self._weights, self._variables = WeightStore(engine, self.mapping), VariableStore(engine)

    @property
    def needs_the_gpu(self) -> bool:
        """Whether moving the interpreter to the CPU would lose state or a binding."""
        return self.has_runner or bool(self.bindings.by_index)

    def plan(self, spec: Spec, *, may_store: bool) -> tuple[Plan, Boundary]:
        """Compiles a spec or loads it from the cache, and returns its `Plan` and `Boundary`.

        The boundary describes the graph's inputs and outputs. It refers to the model's constants,
        so the caller should not keep it.
        """
        schedule = self.compilation.schedule(spec, self.target, may_store=may_store)
        stores = self._weights, self._variables
        plan = self.engine.context.run(lambda: Plan(schedule, self.engine, *stores))
        return plan, schedule.boundary
