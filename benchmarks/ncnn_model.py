"""Converts a float image classifier from .tflite to ncnn's format, and runs it there.

It knows the ops of MobileNet and ResNet. The layers' numbered parameters are those of ncnn's
docs/developer-guide/operators.md.
"""

from collections import Counter
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_MAGIC, _FLOAT32_WEIGHTS = 7767517, bytes(4)
_SAME_PADDING, _ACTIVATION, _ACTIVATION_ARRAY = -233, 9, -23310
_ACTIVATIONS = {
    schema.ActivationFunctionType.NONE: {},
    schema.ActivationFunctionType.RELU: {_ACTIVATION: 1},
    schema.ActivationFunctionType.RELU6: {_ACTIVATION: 3, _ACTIVATION_ARRAY: "2,0.0,6.0"},
}


class _Converter:
    """Each `convert_` method adds the layers for one op, and returns the name of its result."""

    def __init__(self, model: schema.ModelT) -> None:
        self._model, self._graph = model, model.subgraphs[0]
        self._layers: list[tuple[str, list[str], str, dict[int, object]]] = []
        self._paddings: dict[int, np.ndarray] = {}
        self.weights = bytearray()
        self._blobs = {self._graph.inputs[0]: self._add("Input", [], {})}
        for op in self._graph.operators:
            code = model.operatorCodes[op.opcodeIndex]
            name = _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]
            if not (convert_op := getattr(self, f"convert_{name.lower()}", None)):
                raise RuntimeError(f"the converter for ncnn does not know {name}")
            self._blobs[op.outputs[0]] = convert_op(op, self._blobs[op.inputs[0]])

    def description(self) -> str:
        """Returns the text of a .param file. A blob with several readers gets a Split layer."""
        readers = Counter(blob for _, inputs, _, _ in self._layers for blob in inputs)
        copies, lines = {}, []
        for kind, inputs, output, parameters in self._layers:
            inputs = [copies[blob].pop() if blob in copies else blob for blob in inputs]
            lines.append((kind, inputs, [output], parameters))
            if readers[output] > 1:
                copies[output] = [f"{output}_{number}" for number in range(readers[output])]
                lines.append(("Split", [output], copies[output].copy(), {}))
        text = f"{_MAGIC}\n{len(lines)} {sum(len(outputs) for _, _, outputs, _ in lines)}\n"
        for number, (kind, inputs, outputs, parameters) in enumerate(lines):
            words = kind, f"layer{number}", len(inputs), len(outputs), *inputs, *outputs
            text += (
                " ".join([*map(str, words), *(f"{k}={v}" for k, v in parameters.items())]) + "\n"
            )
        return text

    def _add(self, kind: str, inputs: list[str], parameters: dict[int, object]) -> str:
        self._layers.append((kind, inputs, blob := f"blob{len(self._layers)}", parameters))
        return blob

    def _constant(self, index: int, dtype: type = np.float32) -> np.ndarray:
        tensor = self._graph.tensors[index]
        return np.frombuffer(self._model.buffers[tensor.buffer].data, dtype).reshape(tensor.shape)

    def _store(self, op: schema.OperatorT, weights: np.ndarray) -> dict[int, object]:
        """Stores weights [outputs, ...] and the op's bias. Returns the parameters they share."""
        has_bias = len(op.inputs) > 2 and op.inputs[2] >= 0
        bias = self._constant(op.inputs[2]) if has_bias else np.zeros(len(weights), np.float32)
        self.weights += _FLOAT32_WEIGHTS + weights.tobytes() + bias.tobytes()
        return {0: len(weights), **_ACTIVATIONS[op.builtinOptions.fusedActivationFunction]}

    def _convolution(self, op: schema.OperatorT, weights: np.ndarray) -> dict[int, object]:
        options, side = op.builtinOptions, weights.shape[-1]
        parameters = self._store(op, weights) | {1: side, 3: options.strideW, 5: 1, 6: weights.size}
        if (padding := self._paddings.get(op.inputs[0])) is not None:
            return parameters | dict(zip((14, 16, 4, 15), padding, strict=True))
        if options.padding == schema.Padding.VALID or side == 1:
            return parameters
        return parameters | {4: side // 2 if options.strideW == 1 else _SAME_PADDING}

    def convert_conv_2d(self, op: schema.OperatorT, x: str) -> str:
        weights = self._constant(op.inputs[1]).transpose(0, 3, 1, 2)
        return self._add("Convolution", [x], self._convolution(op, weights))

    def convert_depthwise_conv_2d(self, op: schema.OperatorT, x: str) -> str:
        weights = self._constant(op.inputs[1]).transpose(3, 0, 1, 2)
        parameters = self._convolution(op, weights) | {7: len(weights)}
        return self._add("ConvolutionDepthWise", [x], parameters)

    def convert_fully_connected(self, op: schema.OperatorT, x: str) -> str:
        weights = self._constant(op.inputs[1])
        return self._add("InnerProduct", [x], self._store(op, weights) | {1: 1, 2: weights.size})

    def convert_add(self, op: schema.OperatorT, x: str) -> str:
        total = self._add("BinaryOp", [x, self._blobs[op.inputs[1]]], {0: 0})
        return (
            self._add("ReLU", [total], {}) if op.builtinOptions.fusedActivationFunction else total
        )

    def convert_max_pool_2d(self, op: schema.OperatorT, x: str) -> str:
        options, valid, same = op.builtinOptions, 1, 2
        parameters = {1: options.filterWidth, 2: options.strideW}
        parameters[5] = valid if options.padding == schema.Padding.VALID else same
        if (padding := self._paddings.get(op.inputs[0])) is not None:
            parameters |= dict(zip((13, 15, 3, 14), padding, strict=True))
        return self._add("Pooling", [x], parameters)

    def convert_mean(self, op: schema.OperatorT, x: str) -> str:
        return self._add("Pooling", [x], {0: 1, 4: 1})

    def convert_softmax(self, op: schema.OperatorT, x: str) -> str:
        return self._add("Softmax", [self._add("Flatten", [x], {})], {1: 1})

    def convert_pad(self, op: schema.OperatorT, x: str) -> str:
        """Records a PAD's top, bottom, left and right, which the next layer then applies."""
        self._paddings[op.outputs[0]] = self._constant(op.inputs[1], np.int32)[1:3].ravel()
        return x

    def convert_reshape(self, op: schema.OperatorT, x: str) -> str:
        """Converts a reshape.

        A classifier only reshapes vectors, or makes its image channels-last.
        """
        return x

    convert_average_pool_2d, convert_padv2 = convert_mean, convert_pad
    convert_squeeze = convert_transpose = convert_reshape


def convert(model: Path, inputs: list[np.ndarray], folder: Path) -> Path:
    """Writes the model for ncnn, and returns its .param file.

    The converter assumes much, so this raises unless ncnn's CPU path then gives TFLite's answer.
    """
    if len(inputs) != 1 or inputs[0].dtype != np.float32 or inputs[0].ndim != 4:
        raise RuntimeError("only models of one float image are converted for it")
    try:
        converted = _Converter(schema.ModelT.InitFromPackedBuf(model.read_bytes(), 0))
    except (KeyError, TypeError) as error:
        raise RuntimeError(f"the converter for ncnn cannot read {model.stem}") from error
    path = folder / "model.param"
    path.write_text(converted.description())
    path.with_suffix(".bin").write_bytes(converted.weights)

    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], inputs[0])
    interpreter.invoke()
    expected = interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).ravel()
    actual = load(path, inputs, on_gpu=False)()[0].ravel()
    tolerance = 1e-3 * np.abs(expected).max()
    if actual.shape != expected.shape or not np.allclose(actual, expected, 0, tolerance):
        raise RuntimeError(f"the converter for ncnn gets {model.stem} wrong")
    return path


def load(path: Path, inputs: list[np.ndarray], *, on_gpu: bool = True):
    """Returns a function that runs a converted model once. It computes in float32."""
    import ncnn

    if on_gpu and not ncnn.get_gpu_count():
        raise RuntimeError("there is no Vulkan driver")
    net = ncnn.Net()
    net.opt.use_vulkan_compute, net.opt.num_threads = on_gpu, 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("ncnn cannot load the converted model")
    (image,), source, result = inputs[0], net.input_names()[0], net.output_names()[-1]
    planes = np.ascontiguousarray(image if len(image) == 3 else image.transpose(2, 0, 1))

    def infer() -> list[np.ndarray]:
        extractor = net.create_extractor()
        extractor.input(source, ncnn.Mat(planes))
        status, output = extractor.extract(result)
        if status:
            raise RuntimeError(f"ncnn failed with status {status}")
        return [np.array(output)]

    return infer
