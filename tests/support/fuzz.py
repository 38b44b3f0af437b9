"""Makes seeded changes to small valid models, and tries each in a process of its own.

    python -m support.fuzz FIRST_SEED COUNT

Wherever the stock interpreter survives, the delegate must give its result, fall back or raise.
The last line counts each outcome, as JSON.
"""

import collections
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import warnings
from functools import partial

import numpy as np

from kit.models import assemble, pack
from support.cases import CASES
from support.running import Interpreter, assert_close, delegated, reference, run
from tflite_gl import GLDelegate
from tflite_gl.internal import subgraphs_of
from tflite_gl.visitors import VISITORS

ODD_NUMBERS = [-(2**31), -7, -2, -1, 0, 1, 2, 3, 4, 7, 64, 2**31 - 1]
_SECONDS_ON_CPU = 2


def mutated(seed):
    rng = random.Random(seed)
    op = rng.choice(sorted(name for name in CASES if name.isupper() and "STABLEHLO" not in name))
    case = CASES[op](op, rng.choice(VISITORS[op].types[:3] or ["float32"]))
    model = assemble([case.graph])
    subgraph = model.subgraphs[0]
    node, tensor = subgraph.operators[-1], rng.choice(subgraph.tensors)
    numbers = [name for name, v in vars(node.builtinOptions or node).items() if type(v) is int]
    data, kind = model.buffers[tensor.buffer], rng.randrange(6)
    if kind == 0 and node.builtinOptions and numbers:
        setattr(node.builtinOptions, rng.choice(numbers), rng.choice(ODD_NUMBERS[2:-1]))
    elif kind == 1 and node.inputs:
        node.inputs[rng.randrange(len(node.inputs))] = rng.randrange(-1, len(subgraph.tensors))
    elif kind == 2:
        tensor.type = rng.choice([0, 1, 2, 3, 4, 6, 7, 9])
    elif tensor.buffer and tensor.type == 2 and data.data.size:
        data.data = data.data.copy()
        data.data.view(np.int32)[rng.randrange(data.data.size // 4)] = rng.choice(ODD_NUMBERS)
    elif kind == 3 or not tensor.shape:
        tensor.shape = tensor.shape[1:] if rng.random() < 0.5 else [1, *tensor.shape]
    else:
        tensor.shape[rng.randrange(len(tensor.shape))] = rng.choice(ODD_NUMBERS[4:-1])
    return op, pack(model), case


def stock(content):
    return Interpreter(model_content=content)


def outputs_of(load, content):
    """Returns a model's outputs for random inputs, or None if it raises an error."""
    try:
        interpreter = load(content)
        rng = np.random.default_rng(0)
        details = interpreter.get_input_details()
        return run(
            interpreter, [rng.integers(0, 2, d["shape"]).astype(d["dtype"]) for d in details]
        )
    except (RuntimeError, ValueError):
        return None


def on_cpu(content, load):
    """Runs the stock interpreter in a child process, which loads no GL driver.

    Returns its outputs, None if it raises an error, or "dead" if it crashes.
    """
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.alarm(_SECONDS_ON_CPU)
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(outputs_of(load, content), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    return pickle.loads(answer) if os.waitpid(child, 0)[1] == 0 and answer else "dead"


def main(first, count):
    survivors = []
    for seed in range(first, first + count):
        op, content, case = mutated(seed)
        loaders = [partial(reference, resolver=case.resolver or "BUILTIN_REF"), stock]
        answers = [on_cpu(content, load) for load in loaders]
        if "dead" not in answers:
            survivors.append((seed, op, content, *answers, case.steps))
    command = [sys.executable, "-X", "faulthandler", "-m", "support.fuzz"]
    return subprocess.run(command, input=pickle.dumps(survivors), check=False).returncode


def outcome_of(content, expected, stock_answer, steps):
    delegate, loaded = GLDelegate(), []

    def load(model):
        loaded.append(delegated(model, delegate))  # the report needs the interpreter to stay alive
        return loaded[0]

    actual = outputs_of(load, content)
    if actual is None:
        return "both raised" if stock_answer is None else "only ours raised"
    if any(subgraph.on_cpu for subgraph in subgraphs_of(delegate)[:1]):
        return "fell back"  # on such a model, the CPU's kernel may give any bytes
    if expected is None:
        return "only the CPU raised"
    try:
        assert_close(actual, expected, steps, 1e-4)
    except AssertionError:
        return "wrong"
    return "compared"


def judge(survivors):
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for seed, op, *trial in survivors:
        print(seed, op, end=": ", flush=True)  # printed first, so that a crash shows its seed
        print(outcome := outcome_of(*trial))
        counts[outcome] += 1
    print(json.dumps(counts))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(
        main(*map(int, sys.argv[1:])) if sys.argv[1:] else judge(pickle.load(sys.stdin.buffer))
    )
