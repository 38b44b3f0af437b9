"""Time a model on the GPU and on the CPU (XNNPACK), and say which to use."""

import argparse
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tflite_gl import GLDelegate
from tflite_gl.cli.common import (
    CommandError,
    Exit,
    explained,
    make_delegate,
    number,
    print_json,
    print_table,
    progress,
    say,
    seconds,
)
from tflite_gl.cli.input_flags import add_input_flags
from tflite_gl.cli.state_flags import ResidentState, add_state_flags
from tflite_gl.cli.tune import tune
from tflite_gl.files.models import Model
from tflite_gl.internal import dispatches_of, summarize
from tflite_gl.measuring.timing import Samples, runs_a_second, time_interleaved
from tflite_gl.runtime.report import amount, counted
from tflite_gl.stock.runtimes import lacks_a_kernel

Inference = Callable[[], object]

_PROFILED_RUNS, _SHOWN_DISPATCHES, _SHOWN_NODES = 5, 10, 4
_CLEAR_LEAD, _IN_FLIGHT = 1.1, 4
_COLUMNS = ("start_ms", "p50_ms", "p90_ms", "p99_ms", "cpu_ms", "runs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_flags(parser)
    add_state_flags(parser)
    parser.add_argument(
        "--seconds", type=seconds, default=2, help="how long to time each side (default: 2)"
    )
    parser.add_argument(
        "--threads", type=number(int, most=1024), help="XNNPACK's threads (default: every core)"
    )
    parser.add_argument("--profile", action="store_true", help="time each dispatch; write a trace")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="default: MODEL.trace.json")
    parser.add_argument("--tune", action="store_true", help="run `tflite-gl tune` first")


def execute(arguments: argparse.Namespace) -> Exit:
    model = Model(arguments.model, arguments.signature)
    state = ResidentState(model, arguments)
    inputs = state.inputs(arguments)
    load = partial(state.bound, inputs)
    if arguments.tune:
        tune(model, inputs, arguments)
    start = time.perf_counter()
    delegate, threads = make_delegate(arguments), arguments.threads or os.cpu_count()
    opening = time.perf_counter() - start
    with explained(model.path), progress() as bar:
        task = bar.add_task("Timing", total=1)
        runs, starts = dict[str, Inference](), dict[str, float]()
        runs["gpu"], starts["gpu"] = _timed_start(partial(load, delegate))
        try:
            runs["cpu"], starts["cpu"] = _timed_start(partial(model.bound, inputs, threads=threads))
        except RuntimeError as error:
            if not lacks_a_kernel(error):
                raise
        samples = time_interleaved(runs, arguments.seconds, partial(bar.advance, task))
    summary = summarize(delegate)
    invokes = (each for each in summary["invokes"] if each["subgraph"] == model.signature.subgraph)
    result: dict[str, Any] = {
        "model": str(model.path),
        "signature": model.signature.name,
        "device": summary["device"],
        "nodes_on_cpu": len(summary["on_cpu"]),
        "state": state.pairs,
        "invoke": next(invokes, None),
        "gpu": _figures(samples["gpu"], opening + starts["gpu"]),
        "xnnpack": None,
        "verdict": "Use the GPU delegate: the CPU has no kernel for one of the model's nodes.",
        "cpu_time_verdict": None,
    }
    if "cpu" in samples:
        result["xnnpack"] = _figures(samples["cpu"], starts["cpu"])
        result["verdict"] = _verdict(result["gpu"], result["xnnpack"])
        result["cpu_time_verdict"] = _cpu_time_verdict(result["gpu"], result["xnnpack"])
    del runs
    result["throughput"] = _throughput(model, partial(state.submitter, inputs, delegate), arguments)
    if arguments.profile or arguments.trace:
        result["dispatches"] = _profile(model, load, arguments)
        trace = arguments.trace or Path(f"{model.path.stem}.trace.json")
        result["trace"] = str(_write_trace(result["dispatches"], trace))
    if arguments.json:
        print_json(result)
    else:
        _show(result)
    return Exit.OK


def _timed_start(load: Callable[[], Inference]) -> tuple[Inference, float]:
    start = time.perf_counter()
    runner = load()
    runner()
    return runner, time.perf_counter() - start


def _figures(samples: Samples, start: float) -> dict[str, float]:
    runs = len(samples.seconds)
    times = [start, *np.percentile(samples.seconds, (50, 90, 99)), samples.cpu_seconds / runs]
    return dict(zip(_COLUMNS, [*(round(1e3 * float(s), 3) for s in times), runs], strict=True))


def _verdict(gpu: dict[str, float], cpu: dict[str, float]) -> str:
    lead = max(cpu["p50_ms"], 1e-3) / max(gpu["p50_ms"], 1e-3)
    if lead >= _CLEAR_LEAD:
        return f"Use the GPU delegate: it is {lead:.1f}x as fast as XNNPACK."
    if lead <= 1 / _CLEAR_LEAD:
        return f"Use the CPU: XNNPACK is {1 / lead:.1f}x as fast as the GPU delegate."
    lighter = "the GPU delegate" if gpu["cpu_ms"] < cpu["cpu_ms"] else "XNNPACK"
    return f"The two are about equally fast. Use {lighter}, which takes less CPU time."


def _cpu_time_verdict(gpu: dict[str, float], cpu: dict[str, float]) -> str:
    advice = "For a lower CPU load, use"
    lead = max(cpu["cpu_ms"], 1e-3) / max(gpu["cpu_ms"], 1e-3)
    if lead >= _CLEAR_LEAD:
        return f"{advice} the GPU delegate: XNNPACK takes {lead:.1f}x its CPU time."
    if lead <= 1 / _CLEAR_LEAD:
        return f"{advice} XNNPACK: the GPU delegate takes {1 / lead:.1f}x its CPU time."
    return "The two take about the same CPU time."


def _throughput(
    model: Model, load: Callable[[], Any], arguments: argparse.Namespace
) -> dict[str, float] | None:
    if model.signature.name is None and len(model.signatures) > 1:
        return None  # a runner can run only named signatures
    with explained(model.path):
        rate = runs_a_second(load(), _IN_FLIGHT, arguments.seconds / 2)
    return {"in_flight": _IN_FLIGHT, "runs_per_second": round(rate, 2)}


def _profile(
    model: Model, load: Callable[[GLDelegate], Inference], arguments: argparse.Namespace
) -> list[Any]:
    delegate, runs = make_delegate(arguments, profile=True), []
    with explained(model.path):
        runner = load(delegate)
        for _ in range(_PROFILED_RUNS):
            runner()
            timed = [d for d in dispatches_of(delegate) if d.seconds is not None]
            runs.append([dispatch.seconds or 0.0 for dispatch in timed])
    medians = np.median([run for run in runs if len(run) == len(timed)], axis=0)
    return [
        {"kernel": d.shader.kernel, "nodes": list(d.nodes), "ms": round(1e3 * float(median), 4)}
        for d, median in zip(timed, medians, strict=True)
    ]


def _write_trace(dispatches: list[Any], path: Path) -> Path:
    """Writes the dispatches' times as a Chrome trace, with no gaps between the events."""
    events, now = [], 0.0
    for dispatch in dispatches:
        name, length = f"{dispatch['kernel']}: {', '.join(dispatch['nodes'])}", 1e3 * dispatch["ms"]
        events.append({"name": name, "ph": "X", "pid": 1, "tid": 1, "ts": now, "dur": length})
        now += length
    try:
        path.write_text(json.dumps({"traceEvents": events}))
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None
    return path


def _show_profile(dispatches: list[Any]) -> None:
    slowest = sorted(dispatches, key=lambda dispatch: -dispatch["ms"])[:_SHOWN_DISPATCHES]
    rows = ((f"{d['ms']:.3f}", d["kernel"], _abbreviated(d["nodes"])) for d in slowest)
    print_table((">ms", "Kernel", "Nodes of the slowest dispatches"), rows)
    times = defaultdict[str, list[float]](list)
    for dispatch in dispatches:
        times[dispatch["kernel"]].append(dispatch["ms"])
    kernels = sorted(times.items(), key=lambda item: -sum(item[1]))
    sums = ((f"{sum(own):.3f}", kernel, len(own)) for kernel, own in kernels)
    print_table((">Total ms", "Kernel", ">Dispatches"), sums)


def _abbreviated(nodes: list[str]) -> str:
    rest = len(nodes) - _SHOWN_NODES
    return ", ".join(nodes[:_SHOWN_NODES]) + (f" and {rest} more" if rest > 0 else "")


def _show(result: dict[str, Any]) -> None:
    signature = f", signature {result['signature']!r}," if result["signature"] else ""
    say(f"{result['model']}{signature} on {result['device']}")
    if "dispatches" in result:
        _show_profile(result["dispatches"])
        say(f"Wrote {result['trace']}, which opens in Perfetto.")
    print_table(
        ("ms", ">Start-up", ">Median", ">90%", ">99%", ">CPU time per run", ">Runs"),
        (
            [title, *(f"{result[key][name]:.2f}" for name in _COLUMNS[:-1]), result[key]["runs"]]
            for title, key in (("GPU delegate", "gpu"), ("XNNPACK", "xnnpack"))
            if result[key]
        ),
    )
    if result["state"]:
        say(f"The GPU delegate kept {counted(len(result['state']), 'input')} as state.")
    if (invoke := result["invoke"]) and invoke["waits"] is not None:
        moved = f"{amount(invoke['bytes_up'])} to the GPU and {amount(invoke['bytes_down'])} back"
        say(f"Each invoke: {counted(invoke['waits'], 'wait')}, {moved}.")
    if result["nodes_on_cpu"]:
        say(f"{result['nodes_on_cpu']} node(s) stay on the CPU; `tflite-gl inspect` says why.")
    if flow := result["throughput"]:
        rate, count = flow["runs_per_second"], flow["in_flight"]
        say(f"With {count} runs in flight, the GPU delegate completes {rate:.1f} per second.")
    say("\n".join(filter(None, (result["verdict"], result["cpu_time_verdict"]))))
