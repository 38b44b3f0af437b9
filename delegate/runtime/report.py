"""Writes the text of `GLDelegate.report()`."""

import re
from collections import Counter, defaultdict
from typing import TypeVar

from tflite_gl.abi.model import NodeInfo
from tflite_gl.kernels.target import Target
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.records import PartitionRecord, SessionRecord, SubgraphRecord
from tflite_gl.text import printable

# The report lists at most this many of each, and summarizes the rest.
_MAX_SUBGRAPHS, _MAX_PARTITIONS, _MAX_REFUSALS = 4, 3, 6
T = TypeVar("T")


def describe(engine: Engine, interpreters: list[SessionRecord]) -> str:
    device, options = engine.device, engine.options
    lines = [
        f"Device: {device.renderer}, {device.version}",
        f"Options: context {device.context.kind}, precision {options.precision}, "
        f"limits {options.limits}",
    ]
    if not interpreters:
        lines.append("No interpreter has used this delegate yet.")
    if any(is_tuned(each.target) for each in interpreters):
        lines.append(f"Tuning: from {engine.tuning_file.path}; delete that for the defaults")
    for number, interpreter in enumerate(interpreters):
        prefix = f"Interpreter {number}, subgraph" if len(interpreters) > 1 else "Subgraph"
        lines += _interpreter_lines(prefix, interpreter.subgraphs)
    return "\n".join(map(printable, lines))


def is_tuned(target: Target) -> bool:
    defaults = target.family.tuning
    return bool(target.layer_tunings) or target.tuning != defaults


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{count} {noun}{plural * (count != 1)}"


def mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


def op_counts(partition: PartitionRecord) -> str:
    counts = Counter(node.op for node in partition.nodes)
    return ", ".join(f"{count} {op}" for op, count in counts.most_common())


def _interpreter_lines(prefix: str, subgraphs: list[SubgraphRecord]) -> list[str]:
    running = [(index, each) for index, each in enumerate(subgraphs) if not each.is_inlined]
    shown, rest = _shortened(running, _MAX_SUBGRAPHS)
    lines = [line for index, each in shown for line in _subgraph_lines(f"{prefix} {index}", each)]
    if rest:
        others = [subgraph for _, subgraph in rest]
        lines.append(f"{len(others)} more subgraphs: {_placement(others)}")
        lines += _refusal_lines([item for each in others for item in each.on_cpu.items()])
    return lines


def _subgraph_lines(title: str, subgraph: SubgraphRecord) -> list[str]:
    lines = [f"{title}: {_placement([subgraph])}"]
    plans = [partition.plan for partition in subgraph.partitions if partition.plan]
    if plans:
        up, down = sum(plan.bytes_up for plan in plans), sum(plan.bytes_down for plan in plans)
        waits = counted(sum(plan.waits for plan in plans), "wait")
        lines.append(f"  Each invoke: {waits}, {amount(up)} to the GPU and {amount(down)} back")
    is_timed = any(d.seconds is not None for plan in plans for d in plan.dispatches)
    most = len(subgraph.partitions) if is_timed else _MAX_PARTITIONS
    shown, rest = _shortened(subgraph.partitions, most)
    for number, partition in enumerate(shown):
        lines += _partition_lines(number, partition)
    if rest:
        dispatches = sum(len(partition.plan.dispatches) for partition in rest if partition.plan)
        cost = f", with {counted(dispatches, 'dispatch')}" if dispatches else ""
        lines.append(f"  {len(rest)} more partitions{cost}")
    return lines + _refusal_lines(list(subgraph.on_cpu.items()))


def _placement(subgraphs: list[SubgraphRecord]) -> str:
    on_gpu = sum(subgraph.delegated for subgraph in subgraphs)
    total = counted(on_gpu + sum(len(subgraph.on_cpu) for subgraph in subgraphs), "node")
    partitions = counted(sum(len(subgraph.partitions) for subgraph in subgraphs), "partition")
    return f"{on_gpu} of {total} on the GPU, in {partitions}"


def _partition_lines(number: int, partition: PartitionRecord) -> list[str]:
    lines = [f"  Partition {number}: {op_counts(partition)}"]
    if plan := partition.plan:
        lines.append(
            f"    {counted(len(plan.dispatches), 'dispatch')}, "
            f"{mebibytes(plan.activation_bytes)} of activations, "
            f"{mebibytes(plan.weight_bytes)} of weights"
        )
        lines += [
            f"    {d.seconds * 1e3:9.3f} ms  {d.shader.kernel}: {', '.join(d.nodes)}"
            for d in plan.dispatches
            if d.seconds is not None
        ]
    return lines


def _refusal_lines(refusals: list[tuple[NodeInfo, str]]) -> list[str]:
    """Returns a line for each node left on the CPU. Many nodes are grouped by reason."""
    kinds = defaultdict[object, list[tuple[NodeInfo, str]]](list)
    for node, reason in refusals:
        is_own = len(refusals) <= _MAX_REFUSALS
        kinds[node if is_own else kind_of_refusal(node.op, reason)].append((node, reason))
    shown, rest = _shortened(list(kinds.values()), _MAX_REFUSALS)
    lines = [
        f"  On the CPU: {node}{f' and {len(alike)} like it' if alike else ''}: {reason}"
        for (node, reason), *alike in shown
    ]
    if rest:
        lines.append(f"  On the CPU: {sum(map(len, rest))} more; see `tflite-gl inspect --json`")
    return lines


def kind_of_refusal(op: str, reason: str) -> tuple[str, str]:
    """Returns a key that groups the reasons why ops stay on the CPU, ignoring numbers and names."""
    return op, re.sub(r"\d+|'.*'", "", reason)


def _shortened(items: list[T], most: int) -> tuple[list[T], list[T]]:
    """Splits a list into the items to show and the rest, whose summary takes one line."""
    return (items, []) if len(items) <= most else (items[: most - 1], items[most - 1 :])


def amount(size: int) -> str:
    """Formats a number of bytes in a suitable unit."""
    if size < 2**10:
        return f"{size} B"
    return f"{size / 2**10:.1f} KiB" if size < 2**20 else mebibytes(size)
