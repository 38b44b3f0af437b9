"""Times a .tflite decoder's token beside XNNPACK and llama.cpp, or a bundle beside LiteRT-LM.

Each contender has a process of its own, and they take turns. Memory is the growth of the peak
resident size from loading on, with the mapped file's pages and a software renderer's textures.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import resource
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import llama_bench
from bundle_race import race
from tflite_gl import GLDelegate
from tflite_gl.internal import device_of, subgraphs_of

ROUNDS, TOKENS_IN_ROUND = 4, 8
MIB = 2**20


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Contender:
    def __init__(self, model: Path, on_gpu: bool, position: int) -> None:
        warnings.filterwarnings("ignore", "tflite-gl is running on")
        self.delegate = GLDelegate() if on_gpu else None
        self.idle_bytes, self.position = peak_bytes(), position
        delegates = [self.delegate] if on_gpu else []
        interpreter = Interpreter(
            str(model), experimental_delegates=delegates, num_threads=os.cpu_count()
        )
        stock = interpreter.get_signature_runner("decode")
        self.inputs = {
            name: np.zeros(detail["shape"], detail["dtype"])
            for name, detail in stock.get_input_details().items()
            if not (on_gpu and name.startswith("kv_cache"))
        }
        if on_gpu:
            self.run = functools.partial(self.delegate.stateful_runner(interpreter).run, "decode")
        else:
            self.run = stock
        self.token()

    def token(self) -> tuple[float, float]:
        """Decodes one token, and returns the seconds on the clock and the seconds of CPU time."""
        self.inputs["input_pos"][:] = self.position
        if (mask := self.inputs.get("mask")) is not None:
            is_seen = np.arange(mask.shape[-1]) <= self.position
            mask[:] = is_seen if mask.dtype == bool else np.where(is_seen, 0, -np.inf)
        self.position += 1
        clock, cpu = time.perf_counter(), time.process_time()
        outputs = self.run(**self.inputs)
        seconds = time.perf_counter() - clock, time.process_time() - cpu
        if "tokens" in self.inputs:
            self.inputs["tokens"][:] = outputs["logits"].argmax()
        self.inputs |= {name: value for name, value in outputs.items() if name in self.inputs}
        return seconds

    def facts(self) -> str:
        text = f"peak memory grows by {(peak_bytes() - self.idle_bytes) / MIB:.0f} MiB"
        if self.delegate:
            partitions = (p for each in subgraphs_of(self.delegate) for p in each.partitions)
            plans = [partition.plan for partition in partitions if partition.plan]
            for plan in plans:
                text += f"; {len(plan.dispatches)} dispatches, {plan.waits} wait"
                text += f", {plan.bytes_up:,} bytes up, {plan.bytes_down:,} down"
                text += f", {plan.weight_bytes / MIB:.0f} MiB of weights"
                text += f", {plan.activation_bytes / MIB:.1f} of activations"
            text += f"; on {device_of(self.delegate).renderer}"
        return text


@functools.cache
def contender(*settings) -> Contender:
    return Contender(*settings)


def one_round(*settings) -> tuple[list[tuple[float, float]], str]:
    own = contender(*settings)
    return [own.token() for _ in range(TOKENS_IN_ROUND)], own.facts()


def measure(model: Path, position: int, gguf: Path | None) -> None:
    print(f"{model.stem}, {model.stat().st_size / MIB:.0f} MiB")
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {
            on_gpu: stack.enter_context(ProcessPoolExecutor(1, spawn)) for on_gpu in (True, False)
        }
        rounds, llama_rounds = [], []
        for first in range(position, position + ROUNDS * TOKENS_IN_ROUND, TOKENS_IN_ROUND):
            rounds.append(
                [
                    process.submit(one_round, model, on_gpu, position).result()
                    for on_gpu, process in processes.items()
                ]
            )
            if gguf:
                llama_rounds.append(llama_bench.time_tokens(gguf, first, TOKENS_IN_ROUND))
    for name, own in zip(("tflite-gl", "XNNPACK"), zip(*rounds, strict=True), strict=True):
        tokens = [token for seconds, _ in own for token in seconds]
        clock, cpu = (1e3 * statistics.median(each) for each in zip(*tokens, strict=True))
        print(f"  {name}: {clock:.3g} ms a token, {cpu:.3g} ms of CPU time; {own[-1][1]}")
    if gguf:
        clock = 1e3 * statistics.median(each for seconds, _ in llama_rounds for each in seconds)
        print(f"  llama.cpp: {clock:.3g} ms a token; {gguf.name} on {llama_rounds[-1][1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--position", type=int, default=0, help="where a .tflite starts to decode")
    parser.add_argument(
        "--gguf", type=Path, help="the same model for llama.cpp; see llama_bench.py"
    )
    parser.add_argument("--mesa", action="store_true", help="race a bundle on Mesa 25, with no GPU")
    arguments = parser.parse_args()
    for model in arguments.models:
        if model.suffix == ".litertlm":
            race(model, arguments.mesa)
        else:
            measure(model, arguments.position, arguments.gguf)


if __name__ == "__main__":
    main()
