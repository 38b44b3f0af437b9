"""What the command line may know of a delegate, beyond its public interface."""

from dataclasses import replace

from tflite_gl.api import GLDelegate
from tflite_gl.records import DeviceRecord, DispatchRecord, SubgraphRecord


def device_of(delegate: GLDelegate) -> DeviceRecord:
    settings = delegate._backend.settings
    device = settings.device
    return DeviceRecord(
        device.renderer, device.version, device.kind, device.desktop, settings.target.limits
    )


def subgraphs_of(delegate: GLDelegate) -> list[SubgraphRecord]:
    return [subgraph for interpreter in delegate._backend.records() for subgraph in interpreter]


def dispatches_of(delegate: GLDelegate) -> list[DispatchRecord]:
    plans = (p.plan for subgraph in subgraphs_of(delegate) for p in subgraph.partitions)
    return [dispatch for plan in plans if plan for dispatch in plan.dispatches]


def claiming_up_to(delegate: GLDelegate, last_node: int) -> GLDelegate:
    """Has a delegate that is not yet in use leave every node after one on the CPU."""
    settings = delegate._backend.settings
    delegate._backend.settings = replace(
        settings, is_excluded=lambda node: node.index > last_node or settings.is_excluded(node)
    )
    return delegate
