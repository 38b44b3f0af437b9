"""Prints what real GPUs' compilers make of a model, beside Google's GL delegate, as tables.

These are counts from the machine code, and not times. No GPU is needed: the drivers run through
kit/drivers/drivers.sh. Google's columns need `pip install --no-deps mediapipe==0.10.21`, and a
model that its delegate takes whole. It makes its own choice of storage for each GPU, in float32.

The first table is about the convolutions' inner loops.

The inner loop   is the loop of a convolution's program that holds most multiply-adds, less the
                 loops within it. If the compiler unrolled that, it is all code outside loops.
Multiply-adds    are its float multiplies, fused or not. A program with few counts its integer ones,
                 some of which are for addresses. A packed instruction counts each product.
Instructions     are all in the loop, on either side of a branch. On a Pi one holds both an add and
                 a multiply. Idle slots count on the Pi and Adreno, and scalar instructions on AMD;
                 Intel's `sync` and AMD's `s_waitcnt` do not.
Fetched bytes    are what loads bring into one invocation's registers from textures, buffers,
                 shared memory and spills, whatever cache they hit. A load that serves a whole wave
                 counts by one lane's share. A Bifrost texture fetch always counts 16.
Occupancy        is the driver's own figure. For Intel it is the SIMD width, and for NVIDIA the
                 warps that the registers allow.
Spills           are summed over all of the model's programs: stores, or on AMD registers, or on
                 NVIDIA bytes.

Each CONV_2D of more than one pixel weighs as its multiply-adds. So a ratio is the model's
multiply-adds over the instructions, or bytes, that the inner loops take for them, and occupancy is
a weighted mean. A Winograd product is judged as it stands, with no credit for the work it saves.

The second table is about all that our dispatches execute. The trip counts are those of each
dispatch's first work group, with every tensor zero (trip_counts.py).

Instructions     are those of all the tiled GEMMs' invocations, with their epilogues. Both sides of
                 a branch count.
Serial steps     are the trip counts of those GEMMs' inner loops, added up over the layers.
Bytes            are the distinct inputs and weights that a work group needs, for each multiply-add.
Memory waits     are the times that a wave waits for a fetch which it started after its previous
                 wait, added up over one layer of a model that has a "decode" signature. The zero
                 mask makes attention read its whole cache.
Barriers         are those that a work group passes in that layer. A GPU may skip them in a group
                 of one wave.
"""

import argparse
import json
import math
import re
import tempfile
from collections import Counter
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

import trip_counts
from disassembly import READERS, READERS_OF_WAITS, code_of, inner_loop
from executed import LoopsDifferError, counts_of, decoder_layer, gemms_of
from kit.drivers.compilers import COMPILERS, Compilation, Dispatch, Program, compile_on, run_on

_COLUMNS = ("Multiply-adds an instruction", "Multiply-adds a byte", "Occupancy", "Spills")
_EXECUTED_COLUMNS = (
    "GEMM instructions, millions",
    "Serial steps",
    "Bytes a multiply-add",
    "A decoder layer's memory waits",
    "Its barriers",
)

Work = Counter[Program]
"""The multiply-adds of the CONV_2D nodes that each program computes."""


def layers_of(model: Path) -> dict[int, int]:
    """Returns the multiply-adds of each CONV_2D node whose input has more than one pixel."""
    interpreter, layers = Interpreter(str(model)), {}
    shapes = {t["index"]: t["shape"].tolist() for t in interpreter.get_tensor_details()}
    for op in interpreter._get_ops_details():
        if op["op_name"] == "CONV_2D":
            source, weights = (shapes[index] for index in op["inputs"][:2])
            if source[1:3] != [1, 1]:
                layers[op["index"]] = math.prod([*shapes[op["outputs"][0]], *weights[1:]])
    return layers


def compiled(driver: str, arguments: list[object], **environment: str) -> Compilation:
    compilation = compile_on(driver, arguments, READERS[driver][1] | environment)
    if compilation.errors:
        raise SystemExit(f"{driver}: {compilation.errors[0]}")
    return compilation


def our_work(dispatches: list[Dispatch], layers: dict[int, int]) -> Work:
    work = Counter({dispatch.program: 0 for dispatch in dispatches})
    for index, multiply_adds in layers.items():
        products = [
            dispatch.program
            for dispatch in dispatches
            if f"CONV_2D (node {index})" in dispatch.nodes and dispatch.program.is_convolution
        ]
        for program in products:
            work[program] += multiply_adds / len(products)
    return work


def googles_work(driver: str, ours: Compilation, model: Path, layers: dict[int, int]) -> Work:
    """Counts the work of Google's delegate, which has one dispatch for each convolution."""
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "sources.json"), Path(__file__).with_name("google_shaders.py")
        # Mesa's name for an Adreno is one that Google's delegate does not know.
        renderer = re.sub(r"^FD", "Adreno (TM) ", ours.renderer)
        disguise = {"force_gl_vendor": ours.vendor, "force_gl_renderer": renderer}
        run_on("llvmpipe", [script, model, path], disguise)
        dispatches = json.loads(path.read_text())
        if not dispatches:
            return Counter()
        sources = list(dict.fromkeys(dispatches))
        path.write_text(json.dumps(sources))
        # Without `precompile`, v3d compiles a program only at its first dispatch.
        programs = compiled(driver, ["--sources", path], V3D_DEBUG="qpu,precompile").programs
    work, program_of = (
        Counter(dict.fromkeys(programs, 0)),
        dict(zip(sources, programs, strict=True)),
    )
    convolutions = [program_of[source] for source in dispatches if "dot(input" in source]
    for program, multiply_adds in zip(convolutions, layers.values(), strict=True):
        work[program] += multiply_adds
    return work


def figures(driver: str, work: Work) -> list[str]:
    """Returns one row of the table of the compilers' statistics."""
    if not work.total():
        return ["-"] * len(_COLUMNS)
    instructions = fetched = occupancy = 0.0
    for program, multiply_adds in (+work).items():
        loop, share = inner_loop(code_of(driver, program)), multiply_adds / work.total()
        instructions += share * loop.instructions / loop.multiply_adds
        fetched += share * loop.fetched / loop.multiply_adds
        occupancy += share * program.statistics.occupancy
    spills = sum(program.statistics.spills for program in work)
    return [f"{1 / instructions:.2f}", f"{1 / fetched:.2f}", f"{occupancy:.1f}", str(spills)]


def executed_figures(driver: str, dispatches: list[Dispatch], is_decoder: bool) -> list[str]:
    """Returns one row of the table of what the GEMMs execute."""
    cells = ["-"] * len(_EXECUTED_COLUMNS)
    if gemms := gemms_of(driver, dispatches):
        instructions, steps, fetched = gemms
        cells[:3] = f"{instructions / 1e6:,.0f}", f"{steps:,}", f"{fetched:.2f}"
    if layer := [counts_of(driver, each) for each in decoder_layer(dispatches) if is_decoder]:
        waits = str(sum(counts.waits for counts in layer)) if driver in READERS_OF_WAITS else "-"
        cells[3:] = waits, str(sum(counts.barriers for counts in layer))
    return cells


def save_dispatches(driver: str, dispatches: list[Dispatch], folder: Path) -> None:
    lines = (
        f"{each.program.kernel} {each.groups} of {each.program.group_size}: "
        f"{counts_of(driver, each)} {', '.join(each.nodes)}\n"
        for each in dispatches
    )
    (folder / driver / "ours/dispatches.txt").write_text("".join(lines))


def print_head(columns: tuple[str, ...]) -> None:
    print("| GPU |", " | ".join(columns), "|\n|---|" + "---:|" * len(columns))


def save_programs(driver: str, contender: str, work: Work, folder: Path) -> None:
    """Writes each program's source and disassembly, and a line about it in an index."""
    folder = folder / driver / contender
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for number, (program, multiply_adds) in enumerate(work.most_common()):
        name = f"{number}-{program.kernel or 'program'}"
        (folder / f"{name}.comp").write_text(program.source)
        (folder / f"{name}.txt").write_text(program.printed)
        share = multiply_adds / (work.total() or 1)
        loop = inner_loop(code_of(driver, program))
        lines.append(f"{name}: {share:.0%}, {program.statistics}, {loop}\n")
    (folder / "index.txt").write_text("".join(lines))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--drivers", nargs="+", choices=COMPILERS, default=list(COMPILERS))
    parser.add_argument("--option", action="append", default=[], help="one of ours, as KEY=VALUE")
    parser.add_argument("--only-ours", action="store_true", help="leave Google's delegate out")
    parser.add_argument("--dump", type=Path, help="a folder for each program's code and figures")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    model, layers = arguments.model, layers_of(arguments.model)
    options = json.dumps(dict(option.split("=", 1) for option in arguments.option))
    print("Ours.\n" if arguments.only_ours else "Ours / Google's.\n")
    print_head(_COLUMNS)
    is_decoder, executed = "decode" in Interpreter(str(model)).get_signature_list(), {}
    for driver in arguments.drivers:
        ours = compiled(driver, [model, "--options", options], **trip_counts.ENVIRONMENT)
        contenders = {"ours": our_work(ours.runs[model.stem], layers)}
        if not arguments.only_ours:
            contenders["google"] = googles_work(driver, ours, model, layers)
        for contender, work in contenders.items() if arguments.dump else ():
            save_programs(driver, contender, work, arguments.dump)
        columns = zip(*(figures(driver, work) for work in contenders.values()), strict=True)
        per_instruction, per_byte, occupancy, spills = map(" / ".join, columns)
        compiler = COMPILERS[driver]
        cells = compiler.gpu, per_instruction, per_byte, f"{occupancy} {compiler.occupancy_unit}"
        print("|", " | ".join((*cells, spills)), "|", flush=True)
        try:
            executed[compiler.gpu] = executed_figures(driver, ours.runs[model.stem], is_decoder)
            if arguments.dump:
                save_dispatches(driver, ours.runs[model.stem], arguments.dump)
        except (LoopsDifferError, NotImplementedError) as error:
            executed.setdefault(compiler.gpu, [f"Not counted: {error}"])
    print("\nOurs, in all.\n")
    print_head(_EXECUTED_COLUMNS)
    for gpu, cells in executed.items():
        print("|", " | ".join((gpu, *cells)), "|")


if __name__ == "__main__":
    main()
