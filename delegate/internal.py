"""What our own tools may know of a delegate, beyond its public interface."""

from pathlib import Path
from typing import Any

from tflite_gl.api import GLDelegate
from tflite_gl.kernels.target import Target
from tflite_gl.runtime import self_test
from tflite_gl.runtime.records import DeviceRecord, DispatchRecord, SubgraphRecord
from tflite_gl.runtime.summary import summary_of


def device_of(delegate: GLDelegate) -> DeviceRecord:
    device = delegate._engine.device
    return DeviceRecord(
        renderer=device.renderer,
        driver=device.version,
        kind=device.kind,
        family=device.family.name,
        is_desktop_gl=device.desktop,
        limits=target_of(delegate).limits,
    )


def target_of(delegate: GLDelegate) -> Target:
    """That of its latest interpreter's model."""
    records = delegate._sessions.records()
    return records[-1].target if records else delegate._engine.target


def needs_the_gpu(delegate: GLDelegate, interpreter: int) -> bool:
    """Whether the C++ interpreter at an address has state or a binding on the GPU."""
    session = delegate._sessions.of(interpreter)
    return session is not None and session.needs_the_gpu


def subgraphs_of(delegate: GLDelegate) -> list[SubgraphRecord]:
    return [subgraph for each in delegate._sessions.records() for subgraph in each.subgraphs]


def dispatches_of(delegate: GLDelegate) -> list[DispatchRecord]:
    plans = (p.plan for subgraph in subgraphs_of(delegate) for p in subgraph.partitions)
    return [dispatch for plan in plans if plan for dispatch in plan.dispatches]


def summarize(delegate: GLDelegate) -> dict[str, Any]:
    return summary_of(device_of(delegate).renderer, subgraphs_of(delegate))


def keep_records(delegate: GLDelegate) -> None:
    """Has its report cover the interpreters that have been freed."""
    delegate._sessions.keeps_records = True


def claiming_up_to(delegate: GLDelegate, last_node: int) -> GLDelegate:
    """Has a delegate that is not yet in use leave every node after one on the CPU."""
    delegate._engine.last_node = last_node
    return delegate


def aiming_at(delegate: GLDelegate, target: Target) -> GLDelegate:
    """Has a delegate that is not yet in use choose its kernels for another target."""
    delegate._engine.target, delegate._engine.model_targets = target, {}
    return delegate


def cache_folder_of(delegate: GLDelegate) -> Path | None:
    return delegate._engine.cache.folder


def store_tuning(delegate: GLDelegate, target: Target) -> Path | None:
    """Keeps a tuning for its latest interpreter's model. Gives the file, if it could."""
    return delegate._engine.tuning_file.store(delegate._sessions.records()[-1].model_key, target)


def computes_rightly(delegate: GLDelegate) -> bool:
    return self_test.computes_rightly(delegate._engine)
