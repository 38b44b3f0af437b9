"""Races LiteRT-LM's CPU and GPU paths on one .litertlm bundle, for decoding.py.

It needs `pip install litert-lm-api`. Each trial is a process of its own, and they take turns. With
--mesa, tflite-gl runs on Mesa 25's llvmpipe and their GPU path on its lavapipe.
"""

import statistics
import subprocess
import sys
import warnings
from pathlib import Path

from kit.drivers.compilers import SCRIPT

PREFILL_TOKENS, DECODED_TOKENS, TRIALS = 64, 16, 3
# The driver that drivers.sh gives each contender. For Vulkan, "llvmpipe" means lavapipe.
DRIVERS = {"tflite-gl": "llvmpipe", "LiteRT-LM GPU": "llvmpipe", "LiteRT-LM CPU": None}


def ours(bundle: str) -> tuple[float, float]:
    from tflite_gl import LanguageModel

    warnings.filterwarnings("ignore", "tflite-gl is running on")
    model = LanguageModel(bundle)
    model.warm_up(temperature=0)
    list(model.generate(" one" * (PREFILL_TOKENS + 1), DECODED_TOKENS, temperature=0))
    speeds = model.speeds
    prefill = speeds.prefilled_tokens / speeds.prefill_seconds
    return prefill, speeds.decoded_tokens / speeds.decoding_seconds


def theirs(bundle: str, backend: str) -> tuple[float, float]:
    import litert_lm

    sizes = {"prefill_tokens": PREFILL_TOKENS, "decode_tokens": DECODED_TOKENS}
    kind = getattr(litert_lm.Backend, backend)
    result = litert_lm.Benchmark(bundle, backend=kind(), cache_dir=":nocache", **sizes).run()
    return result.last_prefill_tokens_per_second, result.last_decode_tokens_per_second


def trial(name: str, bundle: Path, on_mesa: bool) -> list[float]:
    command = [sys.executable, __file__, name, str(bundle)]
    if on_mesa and DRIVERS[name]:
        command = ["bash", SCRIPT, "run", DRIVERS[name], *command]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-2000:]}")
    return [float(number) for number in done.stdout.split()[-2:]]


def race(bundle: Path, on_mesa: bool) -> None:
    print(f"{bundle.name}, in tokens a second, as the median of {TRIALS} trials")
    trials = [[trial(name, bundle, on_mesa) for name in DRIVERS] for _ in range(TRIALS)]
    for name, own in zip(DRIVERS, zip(*trials, strict=True), strict=True):
        prefill, decoding = map(statistics.median, zip(*own, strict=True))
        print(f"  {name}: prefill {prefill:.1f}, decoding {decoding:.1f}")


if __name__ == "__main__":
    contender, path = sys.argv[1:]
    print(*(ours(path) if contender == "tflite-gl" else theirs(path, contender.split()[-1])))
