"""Random steps that only move elements. Each adds nodes that read `x`, and returns the result."""

import itertools
import math

import numpy as np

from kit.models import T, result
from support.graphs.draft import CPU_OP, resized

_SYMMETRIC = 1


def transpose(draft, x):
    rank = len(x.shape)
    if rank > 2 and draft.chance(0.5):
        return draft.transpose(x, [*draft.sample(range(rank - 1), rank - 1), rank - 1])
    return draft.transpose(x, draft.sample(range(rank), rank))


def reshape(draft, x):
    rest, sizes = math.prod(x.shape), []
    for _ in range(draft.randrange(4)):
        factors = [n for n in range(1, 33) if rest % n == 0]
        usual = [n for n in factors if n % 4 == 0 or n == x.shape[-1]]
        sizes.append(draft.choice(usual if usual and not sizes and draft.chance(0.7) else factors))
        rest //= sizes[-1]
    return draft.reshape(x, (rest, *sizes[::-1]))


def pad(draft, x):
    amounts = [[draft.choice([0, 0, 0, 1, 4]) for _ in range(2)] for _ in x.shape]
    shape = [n + sum(pair) for n, pair in zip(x.shape, amounts, strict=True)]
    if draft.chance(0.5):
        return draft.node("PAD", shape, x, amounts)
    fill = draft.constant((), x) if x.scale or draft.chance(0.7) else draft.scalar(-0.0)
    return draft.node("PADV2", shape, x, amounts, fill)


def _boundaries(draft, size, count):
    """Returns sorted split points inside an axis, usually on texel boundaries."""
    step = 4 if size > 4 * count and draft.chance(0.8) else 1
    inside = range(step, size, step)
    return sorted(draft.sample(inside, min(count, len(inside))))


def cut(draft, x):
    axis = draft.axis_of(x)
    places = [0, *_boundaries(draft, x.shape[axis], 2), x.shape[axis]]
    start, stop = sorted(draft.sample(places, 2))
    return draft.cut(x, axis, start, stop - start)


def stride(draft, x):
    steps = [draft.choice([1, 1, 2, -1]) for _ in x.shape]
    shape = [-(-n // abs(step)) for n, step in zip(x.shape, steps, strict=True)]
    whole, zeros = 2 ** len(shape) - 1, [0] * len(shape)
    return draft.node(
        "STRIDED_SLICE", shape, x, zeros, zeros, steps, beginMask=whole, endMask=whole
    )


def parts_of(draft, x, axis):
    places = [0, *_boundaries(draft, x.shape[axis], draft.choice([1, 2, 3])), x.shape[axis]]
    sizes = [stop - start for start, stop in itertools.pairwise(places)]
    parts = [x.like(shape=resized(x.shape, axis, size)) for size in sizes]
    draft.known += draft.graph.op("SPLIT_V", x, sizes, axis, out=parts, numSplits=len(parts))
    return parts


def split(draft, x):
    return draft.choice(parts_of(draft, x, draft.axis_of(x)))


def partners(draft, x, axis):
    """Returns the existing tensors that can be concatenated with `x` along an axis."""

    def kind(t):
        return resized(t.shape, axis, 0), t.scale, t.zero

    return [t for t in draft.known if len(t.shape) == len(x.shape) and kind(t) == kind(x)]


def concatenate(draft, x):
    axis = draft.axis_of(x)
    others = draft.choices(partners(draft, x, axis), k=draft.choice([1, 1, 2, 3, 7]))
    if draft.chance(0.2):
        others.append(draft.constant(resized(x.shape, axis, draft.choice([1, 4])), x))
    return draft.concatenate(draft.sample([x, *others], len(others) + 1), axis)


def stack(draft, x):
    x = draft.with_rank(x, 3) if len(x.shape) > 3 else x
    alike = [t for t in partners(draft, x, 0) if t.shape == x.shape]
    pieces, axis = [x, *draft.choices(alike, k=2)], draft.randrange(len(x.shape) + 1)
    shape = (*x.shape[:axis], 3, *x.shape[axis:])
    return draft.node("PACK", shape, *pieces, axis=axis, valuesCount=3)


def tile(draft, x):
    axis = draft.axis_of(x)
    counts = resized([1] * len(x.shape), axis, 2)
    return draft.node("TILE", resized(x.shape, axis, 2 * x.shape[axis]), x, list(counts))


def gather(draft, x):
    axis, count = draft.axis_of(x), draft.choice([1, 2, 4])
    indices = T(draft.data([count], "int32", 0, x.shape[axis] - 1), constant=draft.chance(0.6))
    return draft.node("GATHER", resized(x.shape, axis, count), x, indices, axis=axis)


def update(draft, x, box=None):
    if box is None:
        axis = draft.axis_of(x)
        alike = [t for t in partners(draft, x, axis) if t.shape[axis] <= x.shape[axis]]
        box = draft.choice(alike)
        if box.shape == x.shape:
            box = cut(draft, box)
    # The op clamps its starts.
    starts = T(draft.data([len(x.shape)], "int32", -1, 4), constant=draft.chance(0.25))
    return draft.node("DYNAMIC_UPDATE_SLICE", x.shape, x, box, starts)


def variable(draft, x):
    """Reads a variable, and assigns it `x`, or its old value updated with all or part of `x`."""
    name = f"variable {len(draft.start.ops)}"
    first, handle = (
        graph.op("VAR_HANDLE", out=result("resource"), sharedName=name)
        for graph in (draft.start, draft.graph)
    )
    draft.start.op("ASSIGN_VARIABLE", first, draft.constant(x.shape, x), out=[])
    old = draft.node("READ_VARIABLE", x.shape, handle, like=x)
    new = update(draft, old, cut(draft, x)) if x.dtype != np.uint8 and draft.chance(0.7) else x
    draft.graph.op("ASSIGN_VARIABLE", handle, new, out=[])
    draft.known.append(draft.choice([old, new, new]))
    return draft.known[-1]


def on_cpu(draft, x):
    amounts = [[0, 0]] * (len(x.shape) - 1) + [[0, draft.choice([0, min(4, x.shape[-1])])]]
    shape = resized(x.shape, -1, x.shape[-1] + amounts[-1][1])
    return draft.node(CPU_OP, shape, x, amounts, mode=_SYMMETRIC)
