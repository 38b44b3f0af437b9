"""Builds toy detectors of one pixel, whose three channels are the scores of three fixed boxes."""

import numpy as np

from kit.data import tensor
from kit.models import Graph, const, result

# Each box is top, left, bottom, right.
BOXES = [[0, 0, 0.5, 0.5], [0.25, 0.25, 1, 1], [0.5, 0, 1, 0.5]]
CLASSES = [7, 8, 9]


def ssd():
    graph = Graph()
    pixel = tensor((1, 1, 1, 3), "uint8", scale=1 / 256, zero=0)
    scores = graph.op("RESHAPE", graph.op("DEQUANTIZE", pixel, out=result()), [1, 3])
    fixed = [[BOXES], [CLASSES], [3]]
    boxes, classes, count = (graph.op("ABS", const(each, "float32")) for each in fixed)
    graph.outputs = [boxes, classes, scores, count]
    return graph


def yolo():
    """Builds a YOLO with 20 anchors. Each has a centre, a size, and scores for 10 classes."""
    graph, corners = Graph(), np.array(BOXES)[:, [1, 0, 3, 2]]
    boxes, spread = np.zeros((14, 20)), np.zeros((14, 20, 3))
    boxes[:4, :3] = np.hstack(
        [(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]
    ).T
    spread[np.add(CLASSES, 4), range(3), range(3)] = 255 / 256
    weights, bias = const(spread.reshape(-1, 3), "float32"), const(boxes.ravel(), "float32")
    graph.op(
        "RESHAPE", graph.op("FULLY_CONNECTED", tensor((1, 1, 1, 3)), weights, bias), [1, 14, 20]
    )
    return graph
