"""Builds real TFLite flatbuffers."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPTION_NAMES = {
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": "Pool2D",
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": "Reducer",
    "L2_NORMALIZATION": "L2Norm",
    "CONV_3D_TRANSPOSE": "Conv3D",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
    "STABLEHLO_COMPOSITE": "StableHLOComposite",
}
_OPTION_CLASSES = {
    name.lower(): name[:-1] for name in vars(schema) if name.endswith("OptionsT")
} | {
    f"{op.replace('_', '').lower()}optionst": f"{name}Options"
    for ops, name in _OPTION_NAMES.items()
    for op in ops.split()
}
SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)


@dataclass(eq=False)
class T:
    """A model's tensor. One that has data is an input, unless it is a constant or a variable."""

    data: np.ndarray | None = None
    scale: object = None
    zero: object = 0
    constant: bool = False
    variable: bool = False
    axis: int = 0
    dtype: object = None
    shape: tuple = ()
    signature: tuple | None = None
    name: str | None = None
    edit: object = None
    """A function that edits the finished TensorT, for settings that have no field here."""

    def __post_init__(self):
        if self.data is not None:
            self.data = np.asarray(self.data)
            self.dtype = self.dtype or self.data.dtype
            self.shape = self.shape or self.data.shape

    def like(self, **changes):
        """Returns an output tensor with this one's type and quantization."""
        return T(**{"dtype": self.dtype, "scale": self.scale, "zero": self.zero, **changes})


def const(data, dtype=None, **keywords):
    return T(np.asarray(data, dtype), constant=True, **keywords)


def result(dtype="float32", scale=None, zero=0, **keywords):
    return T(dtype=dtype, scale=scale, zero=zero, **keywords)


def as_tensor(value):
    """Converts an array to an input tensor, and Python numbers or lists to an int32 constant."""
    if value is None or isinstance(value, T):
        return value
    return T(value) if isinstance(value, np.ndarray | np.generic) else const(value, np.int32)


@dataclass
class Op:
    name: str
    inputs: list
    outputs: list
    options: dict
    version: int = 1
    custom: bytes | None = None
    intermediates: tuple = ()


@dataclass
class Graph:
    ops: list = field(default_factory=list)
    outputs: list | None = None
    given_inputs: list | None = None
    unread: list = field(default_factory=list)
    """Tensors that no node reads. They get the first indices."""
    bodies: list = field(default_factory=list)
    """The subgraphs that this graph calls, which are numbered from 1."""

    def op(
        self, name, /, *inputs, out=None, version=None, custom=None, intermediates=(), **options
    ):
        """Adds a node, and returns its output. By default that has the first input's type."""
        inputs = [as_tensor(value) for value in inputs]
        out = inputs[0].like() if out is None else out
        version = version or (2 if name == "BROADCAST_TO" else 1)
        outputs = out if isinstance(out, list) else [out]
        self.ops.append(Op(name, inputs, outputs, options, version, custom, intermediates))
        return out

    @property
    def inputs(self):
        if self.given_inputs is not None:
            return self.given_inputs
        used = dict.fromkeys(t for op in self.ops for t in op.inputs if t)
        return [t for t in used if t.data is not None and not t.constant and not t.variable]

    @property
    def feeds(self):
        return [tensor.data for tensor in self.inputs]

    def build(self):
        return build([self, *self.bodies])


def single(name, *inputs, **keywords):
    graph = Graph()
    graph.op(name, *inputs, **keywords)
    return graph


def build(graphs, signatures=None):
    return pack(assemble(graphs, signatures))


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def assemble(graphs, signatures=None):
    """Returns a ModelT of the graphs.

    `signatures` maps names to subgraph indices. A signature's inputs are named x0, x1, ... and its
    outputs y0, y1, ...
    """
    model = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[], subgraphs=[])
    buffers = {}
    for graph in graphs:
        model.subgraphs.append(_subgraph(model, graph, buffers))
    model.signatureDefs = []
    for key, index in (signatures or {}).items():
        subgraph = model.subgraphs[index]
        ends = [
            [schema.TensorMapT(name=f"{letter}{i}", tensorIndex=t) for i, t in enumerate(tensors)]
            for letter, tensors in (("x", subgraph.inputs), ("y", subgraph.outputs))
        ]
        model.signatureDefs.append(schema.SignatureDefT(*ends, key, index))
    return model


def _subgraph(model, graph, buffers):
    subgraph, indices = schema.SubGraphT(tensors=[], operators=[]), {None: -1}

    def index_of(tensor):
        if tensor not in indices:
            indices[tensor] = len(subgraph.tensors)
            subgraph.tensors.append(_tensor(model, tensor, indices[tensor], buffers))
        return indices[tensor]

    for tensor in graph.unread:
        index_of(tensor)
    subgraph.inputs = [index_of(tensor) for tensor in graph.inputs]
    for op in graph.ops:
        operator = _operator(model, op)
        operator.inputs = [index_of(tensor) for tensor in op.inputs]
        operator.outputs = [index_of(tensor) for tensor in op.outputs]
        operator.intermediates = [index_of(tensor) for tensor in op.intermediates]
        subgraph.operators.append(operator)
    outputs = graph.ops[-1].outputs if graph.outputs is None else graph.outputs
    subgraph.outputs = [index_of(tensor) for tensor in outputs]
    return subgraph


def _tensor(model, tensor, index, buffers):
    type_name = tensor.dtype if isinstance(tensor.dtype, str) else np.dtype(tensor.dtype).name
    made = schema.TensorT(
        shape=list(tensor.shape),
        type=getattr(schema.TensorType, type_name.upper()),
        name=tensor.name or f"t{index}",
        isVariable=tensor.variable,
        shapeSignature=tensor.signature and list(tensor.signature),
    )
    if tensor.scale is not None:
        scales = np.atleast_1d(tensor.scale).astype(np.float32)
        made.quantization = schema.QuantizationParametersT(
            scale=scales,
            zeroPoint=np.broadcast_to(tensor.zero, scales.shape).astype(np.int64),
            quantizedDimension=tensor.axis,
        )
    if tensor.constant:
        if tensor not in buffers:
            buffers[tensor] = len(model.buffers)
            model.buffers.append(schema.BufferT(np.frombuffer(tensor.data.tobytes(), np.uint8)))
        made.buffer = buffers[tensor]
    if tensor.edit:
        tensor.edit(made)
    return made


def option_class(op):
    """Returns the name of the schema table that holds an op's options."""
    return _OPTION_CLASSES.get(f"{op.replace('_', '').lower()}optionst")


def _operator(model, op):
    is_custom = op.custom is not None
    code = schema.BuiltinOperator.CUSTOM if is_custom else getattr(schema.BuiltinOperator, op.name)
    model.operatorCodes.append(
        schema.OperatorCodeT(min(code, 127), op.name if is_custom else None, op.version, code)
    )
    operator = schema.OperatorT(opcodeIndex=len(model.operatorCodes) - 1)
    name = option_class(op.name)
    if is_custom:
        operator.customOptions = list(op.custom)
    elif name and hasattr(schema.BuiltinOptions, name):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        operator.builtinOptions = getattr(schema, f"{name}T")(**op.options)
    elif name:
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
        operator.builtinOptions2 = getattr(schema, f"{name}T")(**op.options)
    return operator
