"""LSTM nodes, with their two dozen inputs."""

from support.data import values
from support.models import TANH, T, const, result, single


def lstm(op, dtype, *, time_major=False, cifg=False, peephole=False, project=False, norm=False):
    """`dtype` is float32, int8, or "hybrid" for int8 weights with float activations."""
    batch, depth, units = 2, 5, 6
    outputs, integer = 3 if project else units, dtype == "int8"
    seeds = iter(range(100))

    def weights(*shape):
        if dtype == "float32":
            return const(values(shape, low=-0.6, high=0.6, seed=next(seeds)))
        return const(values(shape, "int8", -127, seed=next(seeds)), scale=0.005)

    def vector(size, integer_type, limit, scale):
        if not integer:
            return const(values((size,), low=-1, high=1, seed=next(seeds)))
        return const(values((size,), integer_type, -limit, limit, next(seeds)), scale=scale)

    def gates(make, present=True):
        return [make() if present and not (cifg and gate == 0) else None for gate in range(4)]

    def state(size, integer_type, scale, zero=0):
        if not integer:
            return T(dtype="float32", shape=(batch, size), variable=True)
        return T(dtype=integer_type, shape=(batch, size), variable=True, scale=scale, zero=zero)

    steps = () if op == "LSTM" else (4,)
    shape = (*steps, batch, depth) if time_major else (batch, *steps, depth)
    x = T(values(shape, "int8"), 0.02, 3) if integer else T(values(shape))
    peepholes = gates(lambda: vector(units, "int16", 30000, 2e-5), peephole)
    if dtype == "hybrid":
        peepholes = gates(lambda: weights(units), peephole)
    hidden = state(outputs, "int8", 1 / 128, -2)
    inputs = [
        x,
        *gates(lambda: weights(units, depth)),
        *gates(lambda: weights(units, outputs)),
        *(peepholes[gate] for gate in (0, 1, 3)),
        *gates(lambda: vector(units, "int32", 5000, 1e-4)),
        weights(outputs, units) if project else None,
        vector(outputs, "int32", 5000, 1e-4) if project else None,
        hidden,
        state(units, "int16", 2**-11),
        *gates(lambda: vector(units, "int16", 30000, 4e-5), norm),
    ]
    inner = [result("int16", 2e-4) for _ in range(4)] + [result("int8", 1 / 128, -2)]
    options = {} if op == "LSTM" else {"timeMajor": time_major}
    return single(
        op,
        *inputs,
        out=hidden.like(),
        intermediates=inner if integer else (),
        fusedActivationFunction=TANH,
        cellClip=1.5,
        projClip=0.8 if project else 0.0,
        **options,
    )
