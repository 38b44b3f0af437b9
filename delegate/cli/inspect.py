"""Show which nodes run on the GPU, which stay on the CPU and why, and the memory that they take."""

import argparse
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tflite_gl import GLDelegate
from tflite_gl.cli.common import (
    CommandError,
    Exit,
    explained,
    make_delegate,
    print_json,
    print_table,
    progress,
    say,
)
from tflite_gl.cli.graph_view import collecting_graphs, show_graphs, stage_named
from tflite_gl.cli.input_flags import MODEL_HELP
from tflite_gl.cli.metadata_view import metadata_entry, show_metadata
from tflite_gl.files.metadata import read_metadata
from tflite_gl.files.models import Model
from tflite_gl.internal import device_of, dispatches_of, summarize, without_uploads
from tflite_gl.runtime.report import amount, counted, kind_of_refusal, mebibytes
from tflite_gl.stock.signatures import Port, Signature, read_signatures

Entry = dict[str, Any]
T = TypeVar("T")
# These limits apply without --all, so that even the largest model fits on a screen.
_MAX_ROWS, _MAX_OPS = 6, 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help=MODEL_HELP)
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="[INPUT=]SIZES",
        help="resize an input, as in 1x640x640x3; with no names, the first inputs in order",
    )
    parser.add_argument("--shaders", type=Path, metavar="DIR", help="write the GLSL there")
    parser.add_argument(
        "--graph",
        type=stage_named,
        nargs="?",
        const="",
        metavar="PASS",
        help="print the compiler's graph, at the end or after that pass or phase",
    )
    parser.add_argument("--all", action="store_true", help="list everything, however long")


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"\d{1,9}([x,]\d{1,9})*", sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1x640x640x3")
    return name, tuple(map(int, re.split("[x,]", sizes)))


def _named_shapes(model: Model, given: list[tuple[str, Any]]) -> dict[str, tuple[int, ...]]:
    names = list(dict.fromkeys(name for each in model.signatures for name in each.inputs))
    unnamed = iter(names)
    shapes = {name or next(unnamed, ""): shape for name, shape in given}
    for name in shapes.keys() - set(names):
        choice = ", ".join(map(repr, names[:_MAX_OPS]))
        raise CommandError(f"--shape names no input ({name!r}); the model has {choice}")
    return shapes


def _ports(signature: Signature) -> Entry:
    def entry(name: str, port: Port) -> Entry:
        dynamic = [axis for axis, size in enumerate(port.stored_shape) if size < 0]
        return {"name": name, "shape": port.shape, "dynamic_axes": dynamic, "type": port.dtype.name}

    inputs, outputs = (
        [entry(*item) for item in ports.items()] for ports in (signature.inputs, signature.outputs)
    )
    return {"name": signature.name, "inputs": inputs, "outputs": outputs}


def execute(arguments: argparse.Namespace) -> Exit:
    # A cached schedule would skip the passes that --graph shows.
    options = {"cache_dir": None} if arguments.graph else {}
    model, delegate, failure = Model(arguments.model), make_delegate(arguments, **options), None
    shapes, signatures = _named_shapes(model, arguments.shape), model.signatures
    with progress() as bar, collecting_graphs(arguments.graph) as graphs:
        bar.add_task("Compiling", total=None)
        with explained(model.path):
            interpreter = model.interpreter(without_uploads(delegate))
        try:
            with explained(model.path):
                for each in model.signatures:
                    each.allocate(
                        interpreter, {n: s for n, s in shapes.items() if n in each.inputs}
                    )
                signatures = read_signatures(interpreter)
        except CommandError as error:
            # Print the partitions anyway, since they show the cause, such as an unknown custom op.
            failure = error
    result = {"model": str(model.path), **summarize(delegate)}
    result["signatures"] = list(map(_ports, signatures))
    metadata = read_metadata(model.structure)
    result["metadata"] = metadata and metadata_entry(metadata)
    names = {signature.subgraph: signature.name for signature in model.signatures}
    for invoke in result["invokes"]:
        invoke["signature"] = names.get(invoke["subgraph"])
    if arguments.shaders:
        result["shaders"] = _write_shaders(delegate, arguments.shaders)
    if arguments.graph:
        result["graphs"] = graphs
    if arguments.json:
        print_json(result)
    elif arguments.graph:
        show_graphs(graphs, arguments.graph)
    else:
        _show(result, is_whole=arguments.all)
    if failure:
        raise failure
    return Exit.OK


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


def _show(result: dict[str, Any], *, is_whole: bool) -> None:
    total = result["nodes_on_gpu"] + len(result["on_cpu"])
    say(f"{result['model']} on {result['device']}")
    say(
        f"{result['nodes_on_gpu']} of {counted(total, 'node')} on the GPU, in "
        f"{counted(len(result['partitions']), 'partition')}; "
        f"{mebibytes(result['gpu_bytes'])} of GPU memory"
    )
    most = None if is_whole else _MAX_ROWS
    _show_ports(result["signatures"], most)
    if result["metadata"]:
        show_metadata(result["metadata"], most)
    _show_invokes(result["invokes"], most)
    _show_partitions(result["partitions"], most)
    _show_refusals(result["on_cpu"], most)
    if "shaders" in result:
        say(f"Wrote {counted(len(result['shaders']), 'shader')}.")


def _show_ports(signatures: list[Entry], most: int | None) -> None:
    """Prints the inputs and outputs. If there are many, those of one shape and type share a row."""

    def row(_: int, alike: list[Entry]) -> list[object]:
        port, others = alike[0], f" and {len(alike) - 1} like it" if alike[1:] else ""
        sizes = (f"{n}{'?' * (a in port['dynamic_axes'])}" for a, n in enumerate(port["shape"]))
        shape = f"[{', '.join(sizes)}]"
        return [port["signature"] or "", port["side"], port["name"] + others, shape, port["type"]]

    ports = [
        port | {"signature": signature["name"], "side": side}
        for signature in signatures
        for side in ("input", "output")
        for port in signature[f"{side}s"]
    ]
    kinds, are_many = defaultdict[object, list[Entry]](list), most and len(ports) > 2 * most
    for place, port in enumerate(ports):
        kind = port["signature"], port["side"], port["shape"], port["type"]
        kinds[kind if are_many else place].append(port)
    headings = ("Signature", "", "Name", "Shape (? is dynamic)", "Type")
    _show_foremost(headings, [*kinds.values()], row, lambda _: 0, most and 2 * most)


def _show_invokes(invokes: list[Entry], most: int | None) -> None:
    def row(_: int, invoke: Entry) -> list[object]:
        known = [invoke["subgraph"], invoke["signature"] or ""]
        if invoke["dispatches"] is None:
            return [*known, "at run time", "", "", ""]
        moved = map(amount, (invoke["bytes_up"], invoke["bytes_down"]))
        return [*known, invoke["dispatches"], invoke["waits"], *moved]

    if invokes:
        say("\nIn each invoke:")
    headings = (">Subgraph", "Signature", ">Dispatches", ">Waits", ">To the GPU", ">Back")
    _show_foremost(headings, invokes, row, lambda invoke: bool(invoke["signature"]), most)


def _show_partitions(partitions: list[Entry], most: int | None) -> None:
    def row(number: int, partition: Entry) -> list[object]:
        ops = [f"{count} {op}" for op, count in partition["ops"].items()]
        if most and len(ops) > _MAX_OPS:
            ops[_MAX_OPS - 1 :] = [f"{len(ops) - _MAX_OPS + 1} more kinds"]
        known = [number, partition["subgraph"], ", ".join(ops)]
        if partition["dispatches"] is None:
            return [*known, "at run time", "", ""]
        sizes = map(mebibytes, (partition["activation_bytes"], partition["weight_bytes"]))
        return [*known, partition["dispatches"], *sizes]

    headings = (">Partition", ">Subgraph", "Ops", ">Dispatches", ">Activations", ">Weights")
    _show_foremost(headings, partitions, row, lambda each: sum(each["ops"].values()), most)


def _show_refusals(nodes: list[Entry], most: int | None) -> None:
    """Prints the CPU nodes. If there are many, those with the same kind of reason share a row."""

    def row(_: int, alike: list[Entry]) -> list[object]:
        first, others = alike[0], f" and {len(alike) - 1} like it" if alike[1:] else ""
        return [first["subgraph"], first["node"], first["op"] + others, first["reason"]]

    kinds, are_many = defaultdict[object, list[Entry]](list), most and len(nodes) > most
    for place, node in enumerate(nodes):
        kinds[kind_of_refusal(node["op"], node["reason"]) if are_many else place].append(node)
    _show_foremost((">Subgraph", ">Node", "On the CPU", "Why"), [*kinds.values()], row, len, most)


def _show_foremost(
    headings: Sequence[str],
    items: list[T],
    row: Callable[[int, T], list[object]],
    weight: Callable[[T], int],
    most: int | None,
) -> None:
    """Prints a table of the items that `weight` ranks highest, in their original order.

    `most` is the maximum number of rows, or None for no limit.
    """
    places = sorted(range(len(items)), key=lambda place: -weight(items[place]))[:most]
    if items:
        print_table(headings, (row(place, items[place]) for place in sorted(places)))
    if len(places) < len(items):
        say(f"{len(items) - len(places)} more: `--all` lists them.")
