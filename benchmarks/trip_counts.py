"""Finds the trip counts of a compiled program's loops, by running one work group of its NIR.

With ST_DEBUG=nir, Mesa prints a program's NIR after it has inlined the functions and unrolled the
loops, so the loops that remain are those of the machine code. Only the instructions that decide
branches are run. Uniforms have their real values, and every tensor reads as zero.
"""

import functools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

ENVIRONMENT = {"ST_DEBUG": "nir"}
NIR = re.compile(r"NIR before handing off to driver:.*?impl main \{(.*?)\n\}", re.DOTALL)
_WAVE_LANES, _MAX_TRIPS = 32, 2**14
_INSTRUCTION = re.compile(r"(?:%(\d+) = )?(?:\(\w+\))?(@?\w+)(.*)")


def _on(dtype, function):
    """Applies a function to 32-bit words as numbers of a type, and returns the result's words."""

    def apply(*words):
        result = np.asarray(function(*(word.view(dtype) for word in words)))
        return result.view(np.int32) if result.itemsize == 4 else result.astype(np.int32)

    return apply


_BY_TYPE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": lambda a, count: a << (count & 31),
    "shr": lambda a, count: a >> (count & 31),
    "div": np.floor_divide,
    "mod": np.mod,
    "mul_high": lambda a, b: (a.astype(np.int64) * b >> 32).astype(np.int32),
    "2f32": lambda a: a.astype(np.float32),
    "2i32": lambda a: a.astype(np.int32),
    "2u32": lambda a: a.astype(np.uint32),
    "fma": lambda a, b, c: a * b + c,
    "rcp": np.reciprocal,
    "exp2": np.exp2,
    "trunc": np.trunc,
    "round_even": np.rint,
}
# These reduce vectors to one value. In NIR, their names end with the vectors' width.
_REDUCTIONS = {
    "ball_iequal": _on(np.int32, lambda a, b: (a == b).all(axis=0)),
    "bany_inequal": _on(np.int32, lambda a, b: (a != b).any(axis=0)),
    "fdot": _on(np.float32, lambda a, b: (a * b).sum(axis=0)),
}
_OPERATIONS = {
    **_REDUCTIONS,
    **{
        prefix + name: _on(dtype, function)
        for prefix, dtype in (("i", np.int32), ("u", np.uint32), ("f", np.float32))
        for name, function in _BY_TYPE.items()
    },
    "fneu": _on(np.float32, np.not_equal),
    "fgeu": _on(np.float32, lambda a, b: ~(a < b)),
    "fltu": _on(np.float32, lambda a, b: ~(a >= b)),
    "uadd_carry": _on(np.uint32, lambda a, b: a + b < a),
    "inot": np.invert,
    "mov": np.asarray,
    "b2i32": np.asarray,
    "b2f32": _on(np.int32, lambda a: a.astype(np.float32)),
    "bcsel": np.where,
    "extract_u8": lambda a, byte: a >> 8 * byte & 0xFF,
    "extract_u16": lambda a, half: a >> 16 * half & 0xFFFF,
}


class Trace(NamedTuple):
    trips: list[np.ndarray]
    """For each loop in the order of the text, how often each wave of 32 lanes runs its body."""
    depths: list[int]
    """How many loops enclose each loop."""
    barriers: int


@dataclass(eq=False)
class _Instruction:
    name: str | None
    operation: str
    operands: list[tuple[str, str]]
    """The operands, each as a value's name and its swizzle."""
    text: str
    is_boolean: bool
    width: int


@dataclass(eq=False)
class _Node:
    """A block with its instructions, or an `if` or a `loop` with its lists of nodes."""

    kind: str
    name: str = ""
    bodies: list[list] = field(default_factory=lambda: [[]])


def _parse(printed):
    """Returns the function's nodes, its loops with their depths, and all of its instructions."""
    text = NIR.search(printed)[1]
    stack, loops, instructions = [_Node("function")], {}, []
    for line in text.splitlines():
        line = re.sub(r"^(con|div) ", "", line.partition("//")[0].strip())
        nodes = stack[-1].bodies[-1]
        if found := re.match(r"(block|if|loop) %?(\w*)", line):
            nodes.append(_Node(found[1], found[2]))
            if found[1] == "loop":
                loops[nodes[-1]] = sum(node.kind == "loop" for node in stack)
            stack += nodes[-1:] * (found[1] != "block")
        elif line == "} else {":
            stack[-1].bodies.append([])
        elif line == "}":
            stack.pop()
        elif line and nodes:
            bits, width, line = re.match(r"(?:(\d+)(?:x(\d+))? +)?(.*)", line).groups()
            name, operation, rest = _INSTRUCTION.match(line).groups()
            operands = re.findall(r"%(\d+)(?:\.([a-p]+\b|[w-z]+\b))?", rest)
            instruction = _Instruction(
                name, operation, operands, rest, bits == "1", int(width or 1)
            )
            instructions.append(instruction)
            nodes[-1].bodies[0].append(instruction)
    return stack[0].bodies[0], loops, instructions


def _within(nodes, *, into_loops):
    for node in nodes:
        yield node
        if node.kind == "if" or (node.kind == "loop" and into_loops):
            for body in node.bodies:
                yield from _within(body, into_loops=into_loops)


def _deciding(nodes, instructions):
    """Returns the instructions on which the branches around loops, jumps and barriers depend."""
    by_name = {instruction.name: instruction for instruction in instructions}
    stores = [each for each in instructions if each.operation == "@store_shared"]
    found = {each for each in instructions if each.operation in ("break", "continue", "@barrier")}
    branches = [node for node in _within(nodes, into_loops=True) if node.kind == "if"]
    pending = [by_name[node.name] for node in branches]
    while pending:
        if (instruction := pending.pop()) not in found:
            found.add(instruction)
            pending += [by_name[name] for name, _ in instruction.operands]
            pending += stores * (instruction.operation == "@load_shared")
    return found


class _WorkGroup:
    """Runs all invocations in lockstep. A value is an array [components, lanes]."""

    def __init__(self, deciding, size, uniforms):
        self._deciding, self._uniforms = deciding, np.array(uniforms, np.int32)
        self._ids = np.indices(size[::-1], np.int32).reshape(3, -1)[::-1]
        self.lanes = self._ids.shape[1]
        self._values = defaultdict(lambda: np.zeros((16, self.lanes), np.int32))
        self._shared = np.zeros(2**16, np.int32)
        self._previous_block = np.zeros(self.lanes, object)
        self._waves = np.arange(0, self.lanes, _WAVE_LANES)
        self.runs = Counter()
        """For each block, how often each wave has run it."""
        self.barriers = 0

    def run(self, nodes, active, jumped):
        """Returns the lanes that reach the end. Those that leave a loop are marked in `jumped`."""
        for node in nodes:
            if not active.any():
                break
            if node.kind == "block":
                active = self._run_block(node, active, jumped)
            elif node.kind == "if":
                holds = self._values[node.name][0] != 0
                first = self.run(node.bodies[0], active & holds, jumped)
                active = first | self.run(node.bodies[1], active & ~holds, jumped)
            else:
                self._run_loop(node, active)
        return active

    def _run_loop(self, loop, active):
        for _ in range(_MAX_TRIPS):
            jumped = {"break": np.zeros_like(active), "continue": np.zeros_like(active)}
            active = self.run(loop.bodies[0], active, jumped) | jumped["continue"]
            if not active.any():
                return
        raise RuntimeError("a loop in the NIR does not end when every tensor is zero")

    def _run_block(self, block, active, jumped):
        self.runs[block] += np.logical_or.reduceat(active, self._waves).astype(int)
        instructions = [each for each in block.bodies[0] if each in self._deciding]
        # The phis of a block all read their operands before any of them is written.
        phis = {each: self._phi(each) for each in instructions if each.operation == "phi"}
        self._previous_block[active] = block.name
        for each in instructions:
            if each.operation in jumped:
                jumped[each.operation] |= active
                return np.zeros_like(active)
            value = phis[each] if each in phis else self._evaluate(each, active)
            if each.name:
                value = value & 1 if each.is_boolean else value
                np.copyto(self._values[each.name][: each.width], value, where=active)
        return active

    def _phi(self, phi):
        sources = re.findall(r"(b\d+): %(\d+)", phi.text)
        values = (self._values[name] * (self._previous_block == block) for block, name in sources)
        return sum(values)[: phi.width]

    def _operand(self, name, swizzle, width):
        letters = "xyzw" if set(swizzle) <= set("xyzw") else "abcdefghijklmnop"
        return self._values[name][[letters.index(letter) for letter in swizzle] or slice(width)]

    def _evaluate(self, instruction, active):
        operation, width = instruction.operation, instruction.width
        if reduction := re.fullmatch(rf"({'|'.join(_REDUCTIONS)})(\d+)", operation):
            operation, width = reduction[1], int(reduction[2])
        operands = [self._operand(*operand, width) for operand in instruction.operands]
        if operation in _OPERATIONS:
            return _OPERATIONS[operation](*operands)
        if operation.startswith("vec"):
            return np.stack([operand[0] for operand in operands])
        if not re.match("@|load_const|txf|deref_|undefined", operation):
            raise NotImplementedError(f"a branch depends on NIR's {operation}")
        return self._access(instruction, operands, active)

    def _access(self, instruction, operands, active):
        """Runs a load, a store or a barrier."""
        operation, text = instruction.operation, instruction.text
        base = int(found[1]) if (found := re.search(r"\bbase=(\d+)", text)) else 0
        components = np.arange(instruction.width)[:, None]
        match operation:
            case "load_const":
                words = re.findall(r"0x\w+|true|false", text.partition(") =")[0])
                words = [int(word, 16) if word[0] == "0" else word == "true" for word in words]
                return np.array(words, np.uint64).astype(np.int32)[:, None]
            case "@load_ubo" if not operands[0][0].any():
                return self._uniforms.take(operands[1][0] // 4 + components, mode="clip")
            case "@load_uniform":
                return self._uniforms.take(4 * (base + operands[0][0]) + components, mode="clip")
            case "@load_local_invocation_id" | "@load_global_invocation_id":
                return self._ids
            case "@load_local_invocation_index":
                return np.arange(self.lanes, dtype=np.int32)
            case "@load_shared":
                return self._shared.take((base + operands[0][0]) // 4 + components, mode="clip")
            case "@store_shared":
                value, first = self._values[instruction.operands[0][0]], base + operands[1][0]
                for index in map("xyzw".index, re.search(r"wrmask=(\w+)", text)[1]):
                    self._shared.put(first[active] // 4 + index, value[index][active], mode="clip")
            case "@barrier":
                self.barriers += "execution_scope=WORKGROUP" in text
        return np.int32(0)


@functools.cache
def _prepared(printed):
    nodes, loops, instructions = _parse(printed)
    return nodes, loops, _deciding(nodes, instructions)


@functools.cache
def trace(printed: str, group_size: tuple[int, ...], uniforms: tuple[int, ...]) -> Trace:
    """Runs the first work group of a dispatch."""
    nodes, loops, deciding = _prepared(printed)
    group = _WorkGroup(deciding, group_size, uniforms)
    with np.errstate(all="ignore"):
        group.run(nodes, np.ones(group.lanes, bool), {})

    def trips_of(loop):
        """Returns each wave's trip count, from the loop's largest block.

        Its test runs once more.
        """
        blocks = (n for n in _within(loop.bodies[0], into_loops=False) if n.kind == "block")
        return np.asarray(group.runs[max(blocks, key=lambda block: len(block.bodies[0]))])

    return Trace([trips_of(loop) for loop in loops], list(loops.values()), group.barriers)
