"""What all the plans of one interpreter share."""

from collections.abc import Sequence

from tflite_gl.abi.mapping import ModelMapping
from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.runtime.bindings import TextureBindings
from tflite_gl.runtime.compilation import Compilation
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.stores import VariableStore, WeightStore
from tflite_gl.runtime.tunings import model_key


class Workspace:
    """With no model, it serves the graphs that we build ourselves."""

    def __init__(self, engine: Engine, model: Sequence[SubgraphInfo] = ()) -> None:
        self.engine, self.model_key = engine, model_key(model)
        self.target = engine.model_targets.get(self.model_key, engine.target)
        self.mapping = ModelMapping(model)
        self.compilation = Compilation(model, self.mapping, engine.cache)
        self.weights, self.variables = WeightStore(engine, self.mapping), VariableStore(engine)
        self.bindings = TextureBindings(engine.device)
