"""What the command line may know of a delegate, beyond its public interface."""

from pathlib import Path

from tflite_gl.api import GLDelegate
from tflite_gl.kernels.target import Target
from tflite_gl.runtime import self_test
from tflite_gl.runtime.records import DeviceRecord, DispatchRecord, SubgraphRecord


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
    return delegate._engine.target


def subgraphs_of(delegate: GLDelegate) -> list[SubgraphRecord]:
    return [subgraph for interpreter in delegate._sessions.records() for subgraph in interpreter]


def dispatches_of(delegate: GLDelegate) -> list[DispatchRecord]:
    plans = (p.plan for subgraph in subgraphs_of(delegate) for p in subgraph.partitions)
    return [dispatch for plan in plans if plan for dispatch in plan.dispatches]


def keep_records(delegate: GLDelegate) -> None:
    """Has its report cover the interpreters that have been freed."""
    delegate._sessions.keeps_records = True


def claiming_up_to(delegate: GLDelegate, last_node: int) -> GLDelegate:
    """Has a delegate that is not yet in use leave every node after one on the CPU."""
    delegate._engine.last_node = last_node
    return delegate


def aiming_at(delegate: GLDelegate, target: Target) -> GLDelegate:
    """Has a delegate that is not yet in use choose its kernels for another target."""
    delegate._engine.target = target
    return delegate


def cache_folder_of(delegate: GLDelegate) -> Path | None:
    return delegate._engine.cache.folder


def store_tuning(delegate: GLDelegate, target: Target) -> Path | None:
    """Keeps a target's tuning for later delegates on this device. Gives the file, if it could."""
    engine = delegate._engine
    return engine.cache.store_tuning(engine.device.renderer, target)


def computes_rightly(delegate: GLDelegate) -> bool:
    return self_test.computes_rightly(delegate._engine)
