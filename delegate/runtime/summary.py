"""Summarizes a delegate's nodes, and the cost of an invoke, for `--json`."""

from collections import Counter
from typing import Any

from tflite_gl.runtime.records import PartitionRecord, PlanRecord, SubgraphRecord


def summary_of(renderer: str, records: list[SubgraphRecord]) -> dict[str, Any]:
    subgraphs = list(enumerate(records))
    plans = [p.plan for _, subgraph in subgraphs for p in subgraph.partitions if p.plan]
    weights = {identity: size for plan in plans for identity, size in plan.weights.items()}
    return {
        "device": renderer,
        "nodes_on_gpu": sum(subgraph.delegated for _, subgraph in subgraphs),
        "gpu_bytes": sum(plan.activation_bytes for plan in plans) + sum(weights.values()),
        "invokes": [_invoke(i, subgraph) for i, subgraph in subgraphs if subgraph.partitions],
        "partitions": [_partition(i, p) for i, subgraph in subgraphs for p in subgraph.partitions],
        "on_cpu": [
            {"subgraph": index, "node": node.index, "op": node.op, "reason": reason}
            for index, subgraph in subgraphs
            for node, reason in subgraph.on_cpu.items()
        ],
    }


def _invoke(index: int, subgraph: SubgraphRecord) -> dict[str, Any]:
    plans = [partition.plan for partition in subgraph.partitions]
    return {"subgraph": index, "partitions": len(plans), **_costs(plans)}


def _partition(subgraph: int, partition: PartitionRecord) -> dict[str, Any]:
    plan = partition.plan
    return {
        "subgraph": subgraph,
        "ops": dict(Counter(node.op for node in partition.nodes).most_common()),
        **_costs([plan]),
        "activation_bytes": plan.activation_bytes if plan else 0,
        "weight_bytes": plan.weight_bytes if plan else 0,
    }


def _costs(plans: list[PlanRecord | None]) -> dict[str, int | None]:
    """Returns the plans' total dispatches, waits and transferred bytes.

    Each total is None if a plan is missing because its shapes are known only at run time.
    """
    known = [plan for plan in plans if plan]
    costs = {
        "dispatches": sum(len(plan.dispatches) for plan in known),
        "waits": sum(plan.waits for plan in known),
        "bytes_up": sum(plan.bytes_up for plan in known),
        "bytes_down": sum(plan.bytes_down for plan in known),
    }
    return {name: cost if all(plans) else None for name, cost in costs.items()}
