"""Builds a model of six ops, and runs it on the GPU and on the CPU. It downloads nothing."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from common import infer, load, print_difference
from tflite_gl import GLDelegate

SHAPE = (2, 4, 6, 12)
# These are the ops and their options. The interpreter infers the shapes between them.
OPS = {
    "DEPTH_TO_SPACE": schema.DepthToSpaceOptionsT(blockSize=2),
    "ELU": None,
    "TRANSPOSE": None,
    "SPACE_TO_DEPTH": schema.SpaceToDepthOptionsT(blockSize=2),
    "SOFTMAX": schema.SoftmaxOptionsT(beta=0.5),
    "LOG_SOFTMAX": None,
}


def build_model() -> bytes:
    tensors = [schema.TensorT(shape=SHAPE, name="input")]
    tensors += [schema.TensorT(shape=[], name=op.lower()) for op in OPS]
    tensors += [schema.TensorT(shape=[4], type=schema.TensorType.INT32, buffer=1, name="order")]
    order = schema.BufferT(np.array([0, 2, 1, 3], np.int32).view(np.uint8))
    codes, operators = [], []
    for index, (op, options) in enumerate(OPS.items()):
        code = getattr(schema.BuiltinOperator, op)
        codes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        inputs = [index, len(tensors) - 1] if op == "TRANSPOSE" else [index]
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        operators.append(schema.OperatorT(index, inputs, [index + 1], kind, options))
    subgraph = schema.SubGraphT(tensors, [0], [len(OPS)], operators)
    builder = flatbuffers.Builder()
    model = schema.ModelT(3, codes, [subgraph], buffers=[schema.BufferT(), order])
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def main() -> None:
    model, delegate = build_model(), GLDelegate(strict=True)
    values = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
    on_gpu = infer(load(model, [delegate]), values)
    print(delegate.report())
    print_difference(on_gpu, infer(load(model), values))


if __name__ == "__main__":
    main()
