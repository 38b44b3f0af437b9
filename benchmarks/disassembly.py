"""Reads each GPU's machine code, as Mesa 25 prints it, and finds its loops."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from trip_counts import NIR

# Code in a loop counts this many times, when the part that does most of the work is chosen.
_LOOP_WEIGHT = 4
_MIN_PRODUCTS = 12
# The reader's count of instructions may differ from the driver's by padding and by its idle slots.
_COUNT_TOLERANCE = 0.1


@dataclass
class Instruction:
    slots: int = 1
    """The number of instructions that this one counts as."""
    float_products: int = 0
    integer_products: int = 0
    fetched: float = 0
    """The number of bytes that the instruction loads for each invocation."""
    label: object = None
    target: object = None
    falls_through: bool = True
    signals: int | None = None
    """For a fetch from a texture or a buffer, the scoreboard entry that marks its arrival."""
    awaits: Collection[int] = ()
    """The scoreboard entries that the instruction waits for."""


@dataclass(frozen=True)
class Loop:
    multiply_adds: int
    instructions: int
    fetched: float


def _amount(text: str, rules: dict[str, Callable[[re.Match], float] | int]) -> float:
    """Returns the amount of the first rule whose pattern is found in the text, or else 0."""
    for pattern, amount in rules.items():
        if found := re.search(pattern, text):
            return amount(found) if callable(amount) else amount
    return 0


def _target(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None


def _v3d(printed, statistics):
    """Reads V3D's code. Each attempt is printed, and the statistics tell which one was kept."""
    tries = [re.findall(r"^0x\w{16} (.*)", part, re.MULTILINE) for part in printed.split("QPU:")]
    lines = next((lines for lines in tries if len(lines) == statistics.size), tries[-1])
    code = [
        Instruction(
            float_products=_amount(line, {r"\bfmul\b": 1}),
            integer_products=_amount(line, {r"\b[su]mul24\b": 1}),
            fetched=_amount(line, {r"\bldtmu\b": 4, r"\bldunifa": 4 / 16}),
            label=index,
        )
        for index, line in enumerate(lines)
    ]
    for index, line in enumerate(lines):
        if offset := _target(r"^bu?(?:\.\w+)*\s+(-?\d+)", line):
            code[index + 3].target = index + 4 + int(offset) // 8  # after three delay slots
    return code


def _mali_instruction(line, **place):
    fetches = {
        r"\b(LOAD|LD_BUFFER)\.i(\d+)": lambda found: int(found[2]) // 8,
        r"\b(TEX_\w+|LD_TEX\w*)\S* @([r\d:]+)": lambda found: 4 * found[2].count("r"),
        r"\b(TEX[CS]|LD_ATTR_TEX|LD_CVT)": 16,
    }
    return Instruction(
        float_products=_amount(line, {r"\bFMA\.f32": 1}),
        integer_products=_amount(line, {r"\bIMUL\.i32": 1, r"\bIMUL\.v2": 2, r"\bIDP": 4}),
        fetched=_amount(line, fetches),
        **place,
    )


def _bifrost(printed, _statistics):
    code = []
    for line in printed[printed.rindex("clause_0:") :].splitlines():
        if label := _target(r"^(clause_\d+):", line):
            code.append(Instruction(slots=0, label=label))
        elif re.match(r"\s+[*+](?!NOP)", line):
            code.append(_mali_instruction(line, target=_target(r"(clause_\d+)", line)))
    return code


def _valhall(printed, _statistics):
    """Reads Valhall's code, which follows the last block of the IR."""
    lines = re.findall(r"^   ([A-Z].*)", printed.rpartition("\n}")[2], re.MULTILINE)
    code = [_mali_instruction(line, label=index) for index, line in enumerate(lines)]
    for index, line in enumerate(lines):
        if offset := _target(r"^BRANCHZ\b.*offset:(-?\d+)", line):
            code[index].target = index + 1 + int(offset)
    return code


def _adreno(printed, _statistics):
    """Reads Adreno's code. (rptN) repeats an instruction N times, and (nopN) adds N idle slots."""
    text = re.split(r"Native code for .* (?:CL|COMPUTE) shader.*", printed)[1]
    fetches = {
        r"\bi?sam\S* \(\w(\d+)\)\((\w+)\)": lambda found: int(found[1]) // 8 * len(found[2]),
        r"\bldib\S*\.[fsu](\d+)\.(\d)": lambda found: int(found[1]) // 8 * int(found[2]),
        r"\bld[glp]\S*\.[fsu](\d+) .*, (\d)$": lambda found: int(found[1]) // 8 * int(found[2]),
        r"\bldc\.offset\d\.(\d)": lambda found: 4 * int(found[1]),
    }
    integers = {r"\b(mull\.u|mul\.[su]24|mad\.[su](16|24))\b": 1, r"\bdp2acc": 2, r"\bdp4acc": 4}
    code = []
    for line in re.findall(r"^MESA: info: ([^;@\s].*?)\s*$", text, re.MULTILINE):
        if label := _target(r"^(l\d+):", line):
            code.append(Instruction(slots=0, label=label))
            continue
        times = 1 + int(_target(r"\(rpt(\d)\)", line) or 0)
        code.append(
            Instruction(
                slots=times + int(_target(r"\(nop(\d)\)", line) or 0),
                float_products=times * _amount(line, {r"\b(mad\.f(16|32)|mul\.f)\b": 1}),
                integer_products=times * _amount(line, integers),
                fetched=_amount(line, fetches),
                target=_target(r"#(l\d+)", line),
            )
        )
        if re.search(r"\bend$", line):
            break
    return code


def _intel(printed, statistics):
    """Reads Intel's code. An instruction serves at most 16 lanes, and a register has 32 bytes."""
    text = printed.rpartition(f"SIMD{statistics.occupancy} shader:")[2]
    lanes, code = min(statistics.occupancy, 16), []
    floats = {r"^(mad|mul)\S*\s+\S+>H?F\s": 1}
    # A product of 32 bits takes two multiplies, and the second reads an odd word.
    integers = {
        r"^mul.*\.\d*[13579]<\S+>UW\s+\{": 0,
        r"^(mad|mul)\S*\s+g\S+>U?[DW]\s": 1,
        "^dp4a": 4,
    }
    for line in text.splitlines():
        line = re.sub(r"^\([+-]f\S+\) ", "", line)
        awaited = re.findall(r"\$(\d+)\.dst", line)
        if awaited:
            waits = Instruction(slots=0, awaits=[int(token) for token in awaited])
            code.insert(len(code) - ("MsgDesc" in line), waits)
        if label := _target(r"^(LABEL\d+):", line):
            code.append(Instruction(slots=0, label=label))
        elif registers := _target(r"MsgDesc:.* rlen (\d+)", line):
            code[-1].fetched = 32 * int(registers) / lanes
            is_shared_or_uniform = re.search(r"Surface = 254|const MsgDesc", line)
            if int(registers) and not is_shared_or_uniform:
                code[-1].signals = int(_target(r"\$(\d+) ", line))
        elif re.match(r"(?!sync)[a-z][\w.]*( \w+)?\(\d+\)|nop", line):
            target = _target(r"^while.*?(LABEL\d+)", line)
            code.append(
                Instruction(1, _amount(line, floats), _amount(line, integers), target=target)
            )
    return code


def _amd(printed, statistics):
    """Reads AMD's code. A scalar load serves a whole wave, and vector loads arrive in order."""
    text = printed.partition("Shader main disassembly:")[2].partition("*** SHADER")[0]
    floats = {r"^v_(pk_(fmac?|mul)_f16|dot2)": 2, r"^v_(fma|mad|mac|mul)\w*_(f32|f16|mix)": 1}
    integers = {r"^v_dot4": 4, r"^v_(mul_lo_u32|mad_u64_u32|m(ul|ad)_[iu]32_[iu](24|16))": 1}
    vectors = r"^(image_(load|sample)|t?buffer_load|global_load|scratch_load|ds_read)\w* "
    fetches = {
        vectors + r"v\[(\d+):(\d+)\]": lambda found: 4 * (int(found[4]) - int(found[3]) + 1),
        vectors: 4,
        r"^s_buffer_load_dwordx?(\d*)": lambda found: 4 * int(found[1] or 1) / statistics.lanes,
    }
    code, loads = [], 0
    for line in map(str.strip, text.splitlines()):
        if label := _target(r"^\.?L?(BB[\d_]+):", line):
            code.append(Instruction(slots=0, label=label))
        elif outstanding := _target(r"^s_waitcnt.* vmcnt\((\d+)\)", line):
            code.append(Instruction(slots=0, awaits=range(loads - int(outstanding))))
        elif ";" in line and not line.startswith(("s_waitcnt", "s_clause")):
            amounts = (_amount(line, rules) for rules in (floats, integers, fetches))
            code.append(Instruction(1, *amounts, target=_target(r"branch\w* \.?L?(BB\S+)", line)))
            code[-1].falls_through = not line.startswith(("s_branch", "s_endpgm"))
            if re.match(vectors, line) and not line.startswith("ds_"):
                code[-1].signals, loads = loads, loads + 1
    return code


def _turing(printed, _statistics):
    """Reads Turing's code, with the encodings of Mesa's nv50_ir_emit_gv100.cpp."""
    fmul, ffma, imad, bra = 0x020, 0x023, 0x024, 0x947
    sized_loads = {0x980, 0x381, 0x983, 0x984, 0x99A, 0xB82}  # LD, LDG, LDL, LDS, SULD.D, LDC
    masked_loads = {0xB66, 0x367, 0x998}  # TLD, bindless TLD, SULD.P
    on_chip = {0x984, 0xB82}  # LDS, LDC
    code = []
    for index, line in enumerate(re.findall(r"^[0-9a-f]{32}$", printed, re.MULTILINE)):
        word = int(line, 16)
        opcode = word & 0xFFF
        operation = opcode & 0x1FF  # less the bits that say where its operands are
        code.append(Instruction(1, operation in (fmul, ffma), operation == imad, label=index))
        if opcode in sized_loads:
            code[-1].fetched = (1, 1, 2, 2, 4, 8, 16)[word >> 73 & 7]
        elif opcode in masked_loads:
            code[-1].fetched = 4 * (word >> 72 & 15).bit_count()
        elif opcode == bra:
            offset = int.from_bytes((word >> 34).to_bytes(12, "little")[:6], "little", signed=True)
            code[-1].target = index + 1 + offset // 4
        code[-1].awaits = [entry for entry in range(6) if word >> 116 + entry & 1]
        if code[-1].fetched and opcode not in on_chip:
            code[-1].signals = word >> 110 & 7
    return code


# Each driver's reader, and the environment in which the driver prints what that reads.
READERS = {
    "pi4": (_v3d, {"V3D_DEBUG": "qpu"}),
    "pi5": (_v3d, {"V3D_DEBUG": "qpu"}),
    "g52": (_bifrost, {"BIFROST_MESA_DEBUG": "shaders"}),
    "g610": (_valhall, {"BIFROST_MESA_DEBUG": "shaders"}),
    "a630": (_adreno, {"IR3_SHADER_DEBUG": "cs"}),
    "xe": (_intel, {"INTEL_DEBUG": "cs"}),
    "navi21": (_amd, {"AMD_DEBUG": "cs,asm"}),
    "turing": (_turing, {}),
}
# These readers also find the waits for memory.
READERS_OF_WAITS = ("xe", "navi21", "turing")


@functools.cache
def code_of(driver, program) -> list[Instruction]:
    """Reads a program's machine code, and checks its length against the driver's statistics."""
    code = READERS[driver][0](NIR.sub("", program.printed), program.statistics)
    read, size = sum(instruction.slots for instruction in code), program.statistics.size
    if not read or (size and abs(read - size) > _COUNT_TOLERANCE * size):
        raise SystemExit(f"{driver}: read {read} instructions where the driver counts {size}")
    return code


def own_parts(code: list[Instruction]) -> list[list[Instruction]]:
    """Returns the code outside all loops, and then each loop's code without the loops in it."""
    loops = _loops(code)
    return [
        [code[i] for i in sorted(body.difference(*(loop for loop in loops if loop < body)))]
        for body in (set(range(len(code))), *loops)
    ]


def loop_depths(code: list[Instruction]) -> list[int]:
    """Returns how many loops enclose each loop."""
    loops = _loops(code)
    return [sum(loop < other for other in loops) for loop in loops]


def summed(part: list[Instruction]) -> Loop:
    floats = sum(instruction.float_products for instruction in part)
    products = floats if floats >= _MIN_PRODUCTS else sum(i.integer_products for i in part)
    return Loop(products, sum(i.slots for i in part), sum(i.fetched for i in part))


def main_part(parts: list[list[Instruction]]) -> int:
    """Returns the index of the loop with most multiply-adds, or 0 if that loop was unrolled."""
    products = [sum(instruction.float_products for instruction in part) for part in parts]
    # Requantizing multiplies integers, and may do so more often than the sums multiply floats.
    if sum(products) < _MIN_PRODUCTS:
        products = [summed(part).multiply_adds for part in parts]
    rest, *loops = products
    return loops.index(max(loops)) + 1 if max(loops, default=-1) * _LOOP_WEIGHT >= rest else 0


def inner_loop(code: list[Instruction]) -> Loop:
    parts = own_parts(code)
    return summed(parts[main_part(parts)])


def serial_waits(part: list[Instruction]) -> int:
    """Counts the waits for a fetch that started after the previous wait.

    Fetches that are in flight together cost one wait.
    """
    waits, in_flight = 0, set()
    for instruction in part:
        if not in_flight.isdisjoint(instruction.awaits):
            waits, in_flight = waits + 1, set()
        if instruction.signals is not None:
            in_flight.add(instruction.signals)
    return waits + bool(in_flight)


def _loops(code):
    """Returns the natural loops as sets of indices, since their blocks may lie in any order."""
    places = {instruction.label: index for index, instruction in enumerate(code)}
    after, before, heads = defaultdict(list), defaultdict(list), set()
    for index, instruction in enumerate(code):
        if instruction.falls_through and index + 1 < len(code):
            after[index].append(index + 1)
        if instruction.target is not None and instruction.target in places:
            after[index].append(places[instruction.target])
            heads.add(places[instruction.target])
        for successor in after[index]:
            before[successor].append(index)
    live, loops = _reach(after, [0], None), []
    for head in heads:
        dominated = live - _reach(after, [0], head)
        if tails := dominated.intersection(before[head]):
            loops.append(_reach(before, tails, head) & live | {head})
    return sorted(loops, key=lambda loop: (min(loop), -len(loop)))


def _reach(edges, starts, avoided):
    found, pending = set(), list(starts)
    while pending:
        index = pending.pop()
        if index != avoided and index not in found:
            found.add(index)
            pending += edges[index]
    return found
