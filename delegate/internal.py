"""Gives our own tools access to a delegate, beyond its public interface."""

from pathlib import Path
from typing import Any

import numpy as np

from tflite_gl.api import GLDelegate
from tflite_gl.compiler.specs import SelfTest
from tflite_gl.kernels.target import Target
from tflite_gl.runtime.kept import KeptStore
from tflite_gl.runtime.records import DeviceRecord, DispatchRecord, SubgraphRecord
from tflite_gl.runtime.sessions import Delegation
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
    """Returns the target of the delegate's latest model, which may be tuned."""
    records = delegate._sessions.records()
    return records[-1].target if records else delegate._engine.target


def delegation_of(delegate: GLDelegate, interpreter: int) -> Delegation | None:
    """Returns a delegate's `Delegation` for the C++ interpreter at an address, or None."""
    return delegate._sessions.of(interpreter)


def store_of(delegate: GLDelegate) -> KeptStore:
    return delegate._sessions.store


def allow_fallback(delegate: GLDelegate) -> None:
    """Lets a delegate make runners of interpreters that have fallen back to the CPU."""
    delegate._may_fall_back = True


def subgraphs_of(delegate: GLDelegate) -> list[SubgraphRecord]:
    return [subgraph for each in delegate._sessions.records() for subgraph in each.subgraphs]


def dispatches_of(delegate: GLDelegate) -> list[DispatchRecord]:
    plans = (p.plan for subgraph in subgraphs_of(delegate) for p in subgraph.partitions)
    return [dispatch for plan in plans if plan for dispatch in plan.dispatches]


def summarize(delegate: GLDelegate) -> dict[str, Any]:
    return summary_of(device_of(delegate).renderer, subgraphs_of(delegate))


def keep_records(delegate: GLDelegate) -> None:
    """Makes a delegate's report cover the interpreters that have been freed too."""
    delegate._sessions.keeps_records = True


def claiming_up_to(delegate: GLDelegate, last_node: int) -> GLDelegate:
    """Makes an unused delegate leave every node after `last_node` on the CPU."""
    delegate._engine.last_node = last_node
    return delegate


def without_uploads(delegate: GLDelegate) -> GLDelegate:
    """Makes a new delegate skip uploading weights. Its interpreters must never be invoked."""
    delegate._engine.uploads_weights = False
    return delegate


def aiming_at(delegate: GLDelegate, target: Target) -> GLDelegate:
    """Makes an unused delegate choose its kernels for another target."""
    delegate._engine.target, delegate._engine.model_targets = target, {}
    return delegate


def cache_folder_of(delegate: GLDelegate) -> Path | None:
    return delegate._engine.cache.folder


def store_tuning(delegate: GLDelegate, target: Target) -> Path | None:
    """Saves a tuning for the delegate's latest model. Returns the file, or None if unwritable."""
    return delegate._engine.tuning_file.store(delegate._sessions.records()[-1].model_key, target)


def passes_self_test(delegate: GLDelegate) -> bool:
    """Runs a float matmul and an integer sum with no interpreter, and checks the answer."""
    generator = np.random.default_rng(0)
    # Small whole numbers give the exact answer in every precision.
    x, weights = (generator.integers(-4, 5, shape) for shape in ((600, 7), (7, 9)))
    spec = SelfTest(len(x), tuple(map(tuple, weights.tolist())))
    sums = store_of(delegate).run(spec, {}, {0: x.astype(np.float32)})
    return np.array_equal(sums.reshape(-1), (x @ weights).sum(axis=0))
