"""Runs the compilers of real GPUs, and reads their statistics."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

SCRIPT = Path(__file__).with_name("drivers.sh")
_PYTHONPATH = os.pathsep.join(filter(None, (str(SCRIPT.parents[2]), os.getenv("PYTHONPATH"))))
_PATIENCE_SECONDS = 1500
# A cached shader gives no statistics, and a threaded driver drops them.
_ENVIRONMENT = {
    "MESA_SHADER_CACHE_DISABLE": "true",
    "GALLIUM_THREAD": "0",
    "FD_MESA_DEBUG": "shaderdb",
}


@dataclass(frozen=True)
class Compiler:
    gpu: str
    renderer: str
    """A part of the renderer's name, which confirms that the right driver was loaded."""
    statistics: str
    """A regular expression for the driver's message about a compute shader."""
    occupancy_unit: str


_V3D = (
    r"COMPUTE shader: (?P<size>\d+) inst, (?P<occupancy>\d+) threads.* (?P<spills>\d+):\d+ spills"
)
_MALI = r"COMPUTE shader: (?P<size>\d+) inst,.* (?P<occupancy>\d+) threads.* (?P<spills>\d+):\d+ sp"
_ADRENO = (
    r"(CL|COMPUTE) shader: (?P<size>\d+) inst,.* (?P<spills>\d+) stp,.* (?P<occupancy>\d+) wav"
)
_INTEL = r"CS SIMD(?P<occupancy>\d+) shader: (?P<size>\d+) inst,.* (?P<spills>\d+):\d+ spills"
_AMD = r"Max Waves: (?P<occupancy>\d+) .*Spilled VGPRs: (?P<spills>\d+) .*\(CS, W(?P<lanes>\d+)\)"
_NVIDIA = r"type: 5, local: (?P<spills>\d+),.* gpr: (?P<registers>\d+), inst: (?P<size>\d+)"
COMPILERS = {
    "pi4": Compiler("Raspberry Pi 4", "V3D 4.2", _V3D, "of 4 threads"),
    "pi5": Compiler("Raspberry Pi 5", "V3D 7.1", _V3D, "of 4 threads"),
    "g52": Compiler("Mali-G52", "Mali-G52", _MALI, "of 2 threads"),
    "g610": Compiler("Mali-G610", "Mali-G610", _MALI, "of 2 threads"),
    "a630": Compiler("Adreno 630", "FD630", _ADRENO, "of 16 waves"),
    "xe": Compiler("Intel Xe", "TGL GT2", _INTEL, "lanes"),
    "navi21": Compiler("AMD RX 6800", "navi21", _AMD, "of 16 waves"),
    "turing": Compiler("NVIDIA Turing", "NV162", _NVIDIA, "of 32 warps"),
}


@dataclass(frozen=True)
class Statistics:
    spills: int
    """The number of stores to scratch memory. AMD counts spilled registers, and NVIDIA bytes."""
    occupancy: int
    """The occupancy, in the compiler's own unit."""
    size: int | None = None
    """The number of instructions, where the driver counts them."""
    lanes: int | None = None


@dataclass(frozen=True)
class Program:
    source: str
    printed: str
    statistics: Statistics | None

    @property
    def kernel(self):
        """The kernel's name, which stands in the second line of each of our shaders."""
        found = re.search(r"^// kernel: (\w+)", self.source, re.MULTILINE)
        return found[1] if found else ""

    @property
    def group_size(self):
        return tuple(map(int, re.findall(r"local_size_[xyz] = (\d+)", self.source)))

    @property
    def is_convolution(self):
        return self.kernel.startswith("convolution")


@dataclass(frozen=True)
class Dispatch:
    program: Program
    groups: tuple[int, ...]
    uniforms: tuple[int, ...]
    nodes: tuple[str, ...] = ()
    operand_bytes: tuple[float, float] | None = None
    """For a tiled GEMM, the bytes of one input and of one weight."""


@dataclass(frozen=True)
class Compilation:
    vendor: str
    renderer: str
    errors: list[str]
    programs: list[Program]
    runs: dict[str, list[Dispatch]]
    """The dispatches of each model, by its name."""


def run_on(driver, arguments, environment=None):
    """Runs Python with some arguments on one of drivers.sh's drivers."""
    command = ["bash", SCRIPT, "run", driver, sys.executable, *arguments]
    variables = {**os.environ, "PYTHONPATH": _PYTHONPATH, **(environment or {})}
    done = subprocess.run(
        list(map(str, command)),
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=_PATIENCE_SECONDS,
    )
    if done.returncode:
        output = done.stdout[-6000:] + done.stderr[-3000:]
        raise RuntimeError(f"Python ended with {done.returncode} on {driver}:\n{output}")
    return done


def compile_on(driver, arguments, environment=None):
    """Runs compile.py, in one process since QEMU takes long to start one."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.json")
        command = ["-m", "kit.drivers.compile", path, *arguments]
        run_on(driver, command, _ENVIRONMENT | (environment or {}))
        result = json.loads(path.read_text())
    compiler = COMPILERS[driver]
    if compiler.renderer not in result["renderer"]:
        raise RuntimeError(f"{driver} gave the renderer {result['renderer']}")
    programs = [
        Program(seen["source"], seen["printed"], _statistics(compiler, seen["messages"]))
        for seen in result["programs"]
    ]
    runs = {
        model: [
            Dispatch(programs[index], *(each and tuple(each) for each in rest))
            for index, *rest in dispatches
        ]
        for model, dispatches in result["runs"].items()
    }
    return Compilation(result["vendor"], result["renderer"], result["errors"], programs, runs)


def _statistics(compiler, messages):
    """Returns the statistics of the variant that spills most, if the driver compiled several."""
    variants = []
    for match in re.finditer(compiler.statistics, "\n".join(messages)):
        numbers = {name: int(value) for name, value in match.groupdict().items()}
        if "registers" in numbers:
            numbers["occupancy"] = _turing_warps(numbers.pop("registers"))
        variants.append(Statistics(**numbers))
    return max(variants, key=lambda variant: variant.spills, default=None)


def _turing_warps(registers):
    """Returns how many warps fit on a Turing multiprocessor.

    Each quarter of it has 512 registers for each lane, and allocates them in groups of eight.
    """
    return 4 * min(8, 512 // (-(-registers // 8) * 8))
