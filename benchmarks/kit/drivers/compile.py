"""Runs under drivers.sh, and writes the driver's listings and statistics as JSON."""

import argparse
import ctypes
import json
import math
import re
from ctypes import byref, c_char_p, c_uint
from dataclasses import asdict
from pathlib import Path

import numpy as np

from kit.drivers.nouveau import CodeCatcher
from kit.drivers.spy import RENDERER, VENDOR, Spy

_LOCAL_SIZE = r"(?<=local_size_[xyz] = )\d+"
_COMPUTE_SHADER, _MAX_INVOCATIONS = 0x91B9, 0x90EB


def operand_bytes(record):
    """Returns the bytes of one input and of one weight for a tiled GEMM, and otherwise None."""
    if record.shader.kernel != "convolution":
        return None
    source_bits = re.search(r"(\d+) by ", record.selection.layer_group)[1]
    return int(source_bits) / 8, dict(record.shader.variant)["weights"].bits / 8


def invoke(spy, delegate, interpreter):
    """Returns each dispatch as the spy saw it, with its nodes and the size of its operands."""
    from tflite_gl.internal import dispatches_of

    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], np.zeros(detail["shape"], detail["dtype"]))
    spy.dispatches.clear()
    interpreter.invoke()
    records = zip(spy.dispatches, dispatches_of(delegate), strict=True)
    return [(*seen, record.nodes, operand_bytes(record)) for seen, record in records]


def decode(spy, delegate, interpreter):
    """Returns the dispatches of a decoder's second token, whose cache is already on the GPU."""
    state = interpreter.get_signature_list()["decode"]["outputs"]
    details = interpreter.get_signature_runner("decode").get_input_details()
    inputs = {k: np.zeros(d["shape"], d["dtype"]) for k, d in details.items() if k not in state}
    runner = delegate.stateful_runner(interpreter)
    for _ in range(2):
        spy.dispatches.clear()
        runner.run("decode", **inputs)
    return list(spy.dispatches)


def run_models(spy, models, options):
    """Returns the dispatches of each model, by its name."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    from tflite_gl import GLDelegate
    from tflite_gl.runtime.dispatch_counter import DispatchCounter

    # A shim computes nothing, which the counter would take for a reset of the GPU.
    DispatchCounter.require = lambda *_: None
    # One delegate for all, so that a program that two models share is compiled once.
    delegate = GLDelegate(**{"context": "current", "cache_dir": None, "strict": True, **options})
    plain, runs = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, {}
    for model in models:
        try:
            interpreter = Interpreter(
                str(model), experimental_delegates=[delegate], experimental_op_resolver_type=plain
            )
            run = decode if "decode" in interpreter.get_signature_list() else invoke
            runs[model.stem] = run(spy, delegate, interpreter)
        except (RuntimeError, ValueError) as error:
            spy.errors.append(f"{model.stem}: {error}")
        interpreter = None
    return runs


def compile_sources(spy, sources):
    """Compiles some shaders. A work group that is too large for this driver becomes 8×4×2."""
    for source in sources:
        sides = map(int, re.findall(_LOCAL_SIZE, source))
        if math.prod(sides) > spy.query("GetIntegerv", _MAX_INVOCATIONS):
            smaller = iter("842")
            source = re.sub(_LOCAL_SIZE, lambda _, smaller=smaller: next(smaller), source)
        program = spy.call("CreateProgram", result=c_uint)
        shader = spy.call("CreateShader", _COMPUTE_SHADER, result=c_uint)
        spy.call("ShaderSource", shader, 1, byref(c_char_p(source.encode())), None)
        spy.call("CompileShader", shader)
        spy.call("AttachShader", program, shader)
        spy.call("LinkProgram", program)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("models", nargs="*", type=Path, help="to run on the delegate")
    parser.add_argument("--options", type=json.loads, default={}, help="the delegate's")
    parser.add_argument("--sources", type=Path, help="a JSON list of shaders, only to compile")
    arguments = parser.parse_args()
    spy = Spy(ctypes.CDLL("libEGL.so.1"))
    catcher = CodeCatcher(spy) if re.fullmatch(r"NV\w+", spy.string(RENDERER)) else None
    runs = run_models(spy, arguments.models, arguments.options) if arguments.models else {}
    if arguments.sources:
        compile_sources(spy, json.loads(arguments.sources.read_text()))
    for program in spy.programs if catcher and not spy.errors else ():
        program.printed += catcher.listing(program)
    result = {
        "vendor": spy.string(VENDOR),
        "renderer": spy.string(RENDERER),
        "errors": spy.errors,
        "programs": [asdict(program) for program in spy.programs],
        "runs": runs,
    }
    arguments.result.write_text(json.dumps(result))


if __name__ == "__main__":
    main()
