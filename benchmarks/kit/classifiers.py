"""Builds whole image classifiers with random weights, for timing without a download."""

import numpy as np

from kit.data import values
from kit.models import NONE, RELU, RELU6, SAME, Graph, T, const, result

# Every 8-bit activation has this scale, and so spans -6 to 6.
_STEP = 6 / 127
# Each stage's expansion, channels, blocks and stride, from Sandler et al., "MobileNetV2", table 2.
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


class _Builder:
    """Builds layers whose weights keep the activations' magnitude steady, so that errors show."""

    def __init__(self, dtype: str) -> None:
        self.graph, self._is_float = Graph(), dtype == "float32"
        scale = None if self._is_float else _STEP
        self.image = T(values((1, 224, 224, 3), dtype), scale, shape=(1, 224, 224, 3))

    def convolution(self, x, depth, size=1, stride=1, activation=NONE):
        weights = self._weights((depth, size, size, x.shape[3]), 0, activation)
        return self._windowed("CONV_2D", x, weights, depth, stride, activation)

    def depthwise(self, x, stride):
        weights = self._weights((1, 3, 3, x.shape[3]), 3, RELU6)
        op = "DEPTHWISE_CONV_2D"
        return self._windowed(op, x, weights, x.shape[3], stride, RELU6, depthMultiplier=1)

    def max_pool(self, x):
        window = {"filterWidth": 3, "filterHeight": 3}
        return self._windowed("MAX_POOL_2D", x, (), x.shape[3], 2, NONE, **window)

    def add(self, x, y, activation=NONE):
        out = x.like(shape=x.shape)
        return self.graph.op("ADD", x, y, out=out, fusedActivationFunction=activation)

    def classify(self, x) -> Graph:
        window = {"filterWidth": 7, "filterHeight": 7}
        mean = self._windowed("AVERAGE_POOL_2D", x, (), x.shape[3], 7, NONE, **window)
        logits = self.convolution(mean, 1000)
        out = result(x.dtype, x.scale, shape=(1, 1000))
        self.graph.op("RESHAPE", logits, [1, 1000], out=out)
        return self.graph

    def _windowed(self, op, x, weights, depth, stride, activation, **options):
        side = -(-x.shape[1] // stride)
        options |= {"strideW": stride, "strideH": stride, "fusedActivationFunction": activation}
        out = x.like(shape=(1, side, side, depth))
        return self.graph.op(op, x, *weights, out=out, padding=SAME, **options)

    def _weights(self, shape, axis, activation):
        count, seed = shape[axis], len(self.graph.ops)
        largest = ((6 if activation else 2) * count / np.prod(shape)) ** 0.5
        weights, bias = values(shape, low=-1, high=1, seed=seed), values((count,), seed=seed) / 20
        if self._is_float:
            return const(weights * largest, "float32"), const(bias)
        scales = np.full(count, largest / 127, np.float32)
        return (
            const(np.rint(weights * 127), "int8", scale=scales, axis=axis),
            const(np.rint(bias / (scales * _STEP)), "int32", scale=scales * np.float32(_STEP)),
        )


def mobilenet_v2(dtype: str) -> Graph:
    net = _Builder(dtype)
    x = net.convolution(net.image, 32, size=3, stride=2, activation=RELU6)
    for expansion, depth, blocks, stride in _MOBILENET_STAGES:
        for block in range(blocks):
            y = x if expansion == 1 else net.convolution(x, expansion * x.shape[3], 1, 1, RELU6)
            y = net.convolution(net.depthwise(y, 1 if block else stride), depth)
            x = net.add(x, y) if block else y
    return net.classify(net.convolution(x, 1280, activation=RELU6))


def resnet_18() -> Graph:
    net = _Builder("float32")
    x = net.max_pool(net.convolution(net.image, 64, size=7, stride=2, activation=RELU))
    for depth in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = depth // x.shape[3]
        y = net.convolution(net.convolution(x, depth, 3, stride, RELU), depth, size=3)
        x = net.add(x if stride == 1 else net.convolution(x, depth, stride=stride), y, RELU)
    return net.classify(x)


CLASSIFIERS = {
    "mobilenet_v2": lambda: mobilenet_v2("float32"),
    "mobilenet_v2_int8": lambda: mobilenet_v2("int8"),
    "resnet_18": resnet_18,
}
