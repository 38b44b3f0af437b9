"""Builds RNN and LSTM nodes, with their many inputs."""

from kit.data import values
from kit.models import RELU, TANH, T, const, result, single


def lstm(
    op, dtype, *, time_major=False, cifg=False, peephole=False, project=False, norm=False, seed=0
):
    """Builds an LSTM. `dtype` is float32, int8, or "hybrid" for int8 weights with float inputs."""
    batch, depth, units = 2, 5, 6
    outputs, integer = 3 if project else units, dtype == "int8"
    seeds = iter(range(seed, seed + 100))

    def weights(*shape):
        return _weights(dtype, *shape, seed=next(seeds))

    def vector(size, integer_type, limit, scale):
        if not integer:
            return const(values((size,), low=-1, high=1, seed=next(seeds)))
        return const(values((size,), integer_type, -limit, limit, next(seeds)), scale=scale)

    def gates(make, present=True):
        return [make() if present and not (cifg and gate == 0) else None for gate in range(4)]

    def state(size, integer_type, scale, zero=0):
        if not integer:
            return _state(batch, size)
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


def _sequence(depth, time_major, seed=0):
    return T(values((4, 2, depth) if time_major else (2, 4, depth), seed=seed))


def _weights(dtype, *shape, seed):
    if dtype == "float32":
        return const(values(shape, low=-0.6, high=0.6, seed=seed))
    return const(values(shape, "int8", -127, seed=seed), scale=0.005)


def _state(*shape):
    return T(dtype="float32", shape=shape, variable=True)


def _rnn_half(dtype, units, seed):
    matrices = (_weights(dtype, units, depth, seed=seed) for depth in (5, units))
    return [*matrices, _weights("float32", units, seed=seed), _state(2, units)]


def rnn(op, dtype, *, time_major=False, activation=TANH):
    """Builds an RNN. `dtype` is float32, or "hybrid" for int8 weights with float inputs."""
    x = T(values((2, 5))) if op == "RNN" else _sequence(5, time_major)
    options = {} if op == "RNN" else {"timeMajor": time_major}
    return single(op, x, *_rnn_half(dtype, 7, 0), fusedActivationFunction=activation, **options)


def _bidirectional(op, inputs, time_major, merged, **options):
    out = [result() for _ in range(1 if merged else 2)]
    options |= {"timeMajor": time_major, "mergeOutputs": merged, "fusedActivationFunction": TANH}
    return single(op, *inputs, out=out, **options)


def bidirectional_rnn(dtype, *, time_major=False, merged=False, side=None):
    """Builds a bidirectional RNN.

    `side` is None for no auxiliary input, "weighted" for one with its own weights, or "backward"
    for one that feeds the backward direction.
    """
    x, second = (_sequence(5, time_major, seed=seed) for seed in (0, 1))
    weights = [_weights(dtype, n, 5, seed=2) if side == "weighted" else None for n in (7, 3)]
    inputs = [x, *_rnn_half(dtype, 7, 0), *_rnn_half(dtype, 3, 1), side and second, *weights]
    return _bidirectional("BIDIRECTIONAL_SEQUENCE_RNN", inputs, time_major, merged)


def bidirectional_lstm(dtype, *, time_major=False, merged=False, side=None, **kinds):
    halves = [
        lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", dtype, seed=seed, **kinds).ops[0].inputs
        for seed in (0, 100)
    ]
    x, second = (_sequence(5, time_major, seed=seed) for seed in (0, 1))
    weights = [
        _weights(dtype, 6, 5, seed=200 + number) if own and side == "weighted" else None
        for number, own in enumerate(halves[0][1:5] * 2)
    ]
    inputs = [x, *halves[0][1:18], *halves[1][1:18], *halves[0][18:20], *halves[1][18:20]]
    inputs += [side and second, *weights]
    op = "BIDIRECTIONAL_SEQUENCE_LSTM"
    return _bidirectional(op, inputs, time_major, merged, cellClip=1.5, version=3)


def svdf(dtype, *, rank=2, memory=3, bias=True):
    filters = 5 * rank
    if dtype != "int8":
        x, state, out = T(values((2, 7))), _state(2, filters * memory), result()
        weights = [_weights(dtype, filters, depth, seed=1) for depth in (7, memory)]
        biases = _weights("float32", 5, seed=2)
    else:
        x, out = T(values((2, 7), "int8"), 0.02, 3), result("int8", 0.03, -20)
        state = T(dtype="int16", shape=(2, filters * memory), variable=True, scale=1e-4)
        by_time = const(values((filters, memory), "int16", -512, 512), scale=1e-3)
        weights = [_weights(dtype, filters, 7, seed=1), by_time]
        biases = const(values((5,), "int32", -(10**7), 10**7), scale=1e-7)
    inputs = [x, *weights, biases if bias else None, state]
    return single("SVDF", *inputs, out=out, rank=rank, fusedActivationFunction=RELU)
