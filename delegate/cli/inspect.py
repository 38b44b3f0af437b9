"""Show what of a model runs on the GPU, what stays on the CPU and why, and the memory it takes."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

from tflite_gl import GLDelegate
from tflite_gl.cli.common import (
    CommandError,
    Exit,
    make_delegate,
    print_json,
    print_table,
    progress,
    renderer_of,
    say,
)
from tflite_gl.cli.models import Model
from tflite_gl.internal import device_of, dispatches_of, subgraphs_of
from tflite_gl.records import PartitionRecord
from tflite_gl.report import counted, mebibytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .tflite file")
    parser.add_argument("--shaders", type=Path, metavar="DIR", help="write the GLSL there")


def execute(arguments: argparse.Namespace) -> Exit:
    model, delegate, failure = Model(arguments.model), make_delegate(arguments), None
    with progress() as bar:
        bar.add_task("Compiling", total=None)
        with model.explained():
            interpreter = model.interpreter(delegate)
        try:
            with model.explained():
                interpreter.allocate_tensors()
                for key in interpreter.get_signature_list():
                    runner = interpreter.get_signature_runner(key)
                    runner._interpreter_wrapper.AllocateTensors(runner._subgraph_index)
                    del runner
        except CommandError as error:
            # The partitions still tell why, as with a custom op that nothing implements.
            failure = error
    result = {"model": str(model.path), **summarize(delegate)}
    if arguments.shaders:
        result["shaders"] = _write_shaders(delegate, arguments.shaders)
    if arguments.json:
        print_json(result)
    else:
        _show(result)
    if failure:
        raise failure
    return Exit.OK


def summarize(delegate: GLDelegate) -> dict[str, Any]:
    subgraphs = list(enumerate(subgraphs_of(delegate)))
    partitions = [_partition(i, p) for i, subgraph in subgraphs for p in subgraph.partitions]
    return {
        "device": renderer_of(delegate),
        "nodes_on_gpu": sum(subgraph.delegated for _, subgraph in subgraphs),
        "gpu_bytes": sum(p["activation_bytes"] + p["weight_bytes"] for p in partitions),
        "partitions": partitions,
        "on_cpu": [
            {"subgraph": index, "node": node.index, "op": node.op, "reason": reason}
            for index, subgraph in subgraphs
            for node, reason in subgraph.on_cpu.items()
        ],
    }


def _partition(subgraph: int, partition: PartitionRecord) -> dict[str, Any]:
    plan = partition.plan
    return {
        "subgraph": subgraph,
        "ops": dict(Counter(node.op for node in partition.nodes).most_common()),
        "dispatches": len(plan.dispatches) if plan else None,
        "activation_bytes": plan.activation_bytes if plan else 0,
        "weight_bytes": plan.weight_bytes if plan else 0,
    }


def _write_shaders(delegate: GLDelegate, folder: Path) -> list[str]:
    desktop, names = device_of(delegate).is_desktop_gl, []
    shaders = dict.fromkeys(dispatch.shader for dispatch in dispatches_of(delegate))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number, shader in enumerate(shaders):
            path = folder / f"{number:03}_{shader.kernel}.comp"
            path.write_text(shader.source(desktop=desktop))
            names.append(str(path))
    except OSError as error:
        raise CommandError(f"{folder}: {error.strerror}") from None
    return names


def _show(result: dict[str, Any]) -> None:
    total = result["nodes_on_gpu"] + len(result["on_cpu"])
    say(f"{result['model']} on {result['device']}")
    say(
        f"{result['nodes_on_gpu']} of {counted(total, 'node')} on the GPU, in "
        f"{counted(len(result['partitions']), 'partition')}; "
        f"{mebibytes(result['gpu_bytes'])} of GPU memory"
    )
    if result["partitions"]:
        headings = (">Partition", ">Subgraph", "Ops", ">Dispatches", ">Activations", ">Weights")
        print_table(headings, (_row(*numbered) for numbered in enumerate(result["partitions"])))
    if result["on_cpu"]:
        rows = (list(node.values()) for node in result["on_cpu"])
        print_table((">Subgraph", ">Node", "On the CPU", "Why"), rows)
    if "shaders" in result:
        say(f"Wrote {counted(len(result['shaders']), 'shader')}.")


def _row(number: int, partition: dict[str, Any]) -> list[object]:
    ops = ", ".join(f"{count} {op}" for op, count in partition["ops"].items())
    if partition["dispatches"] is None:
        return [number, partition["subgraph"], ops, "at run time", "", ""]
    sizes = map(mebibytes, (partition["activation_bytes"], partition["weight_bytes"]))
    return [number, partition["subgraph"], ops, partition["dispatches"], *sizes]
