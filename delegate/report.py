"""The text of `GLDelegate.report()`."""

from collections import Counter

from tflite_gl.records import PartitionRecord, SubgraphRecord
from tflite_gl.runtime.engine import Engine


def describe(engine: Engine, interpreters: list[list[SubgraphRecord]]) -> str:
    device, options = engine.device, engine.options
    lines = [
        f"Device: {device.renderer}, {device.version}",
        f"Options: context {device.context.kind}, precision {options.precision}, "
        f"limits {options.limits}",
    ]
    if not interpreters:
        lines.append("No interpreter has used this delegate yet.")
    for number, subgraphs in enumerate(interpreters):
        prefix = f"Interpreter {number}, subgraph" if len(interpreters) > 1 else "Subgraph"
        for index, subgraph in enumerate(subgraphs):
            if not subgraph.is_inlined:
                lines += _subgraph_lines(f"{prefix} {index}", subgraph)
    return "\n".join(lines)


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{count} {noun}{plural * (count != 1)}"


def mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


def op_counts(partition: PartitionRecord) -> str:
    counts = Counter(node.op for node in partition.nodes)
    return ", ".join(f"{count} {op}" for op, count in counts.most_common())


def _subgraph_lines(title: str, subgraph: SubgraphRecord) -> list[str]:
    total = counted(subgraph.delegated + len(subgraph.on_cpu), "node")
    partitions = counted(len(subgraph.partitions), "partition")
    lines = [f"{title}: {subgraph.delegated} of {total} on the GPU, in {partitions}"]
    for number, partition in enumerate(subgraph.partitions):
        lines.append(f"  Partition {number}: {op_counts(partition)}")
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
    return lines + [f"  On the CPU: {node}: {reason}" for node, reason in subgraph.on_cpu.items()]
