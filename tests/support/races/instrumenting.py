"""Rewrites a shader so that it checks its bounds and can run in reverse order.

A uniform chooses the order, so that one compilation serves both runs. The shader also marks each
texel of the arena that it reads or writes, since the GL calls do not show those.
"""

import ctypes
import re

import numpy as np
from OpenGL import GL

from tflite_gl.kernels.codegen.accessors import ARENA_UNIT
from tflite_gl.kernels.formats import texture_format

_REPORT_UNIT = 7
READ, WRITTEN = 1, 2
_PRELUDE = f"""
precision highp float;
precision highp int;
uniform bool race_is_hostile;
layout(std430, binding = {_REPORT_UNIT}) buffer race_block {{ uint race_report, race_marks[]; }};
int race_mark(int at, uint mark) {{
    if (uint(at) < uint(race_marks.length())) atomicOr(race_marks[at], mark);
    return at;
}}
int race_line = 0;
int race_index(int at, int size, int line) {{
    race_line = uint(at) < uint(size) ? race_line : line;
    return at;
}}
int race_index(uint at, int size, int line) {{ return race_index(int(at), size, line); }}
ivec2 race_index(ivec2 at, ivec2 size, int line) {{
    return ivec2(race_index(at.x, size.x, line), race_index(at.y, size.y, line));
}}
ivec3 race_index(ivec3 at, ivec3 size, int line) {{
    return ivec3(race_index(at.xy, size.xy, line), race_index(at.z, size.z, line));
}}
uvec3 race_WorkGroupID, race_LocalInvocationID, race_GlobalInvocationID;
uint race_LocalInvocationIndex;
"""
_MAIN = """
void main() {
    uvec3 size = gl_WorkGroupSize, group = gl_WorkGroupID, own = gl_LocalInvocationID;
    race_WorkGroupID = group = race_is_hostile ? gl_NumWorkGroups - 1u - group : group;
    race_LocalInvocationID = own = race_is_hostile ? size - 1u - own : own;
    race_GlobalInvocationID = group * size + own;
    race_LocalInvocationIndex = (own.z * size.y + own.y) * size.x + own.x;
    %s
    race_main();
    if (race_line != 0) atomicMax(race_report, uint(race_line));
}
"""
_COMMENT = re.compile(r"//.*")
_IDS = re.compile(r"\bgl_(WorkGroupID|(?:Local|Global)InvocationID|LocalInvocationIndex)\b")
_TEXEL_ACCESS = re.compile(r"\b(texelFetch|imageLoad|imageStore)\((\w+),")
# An array's size is made of literals and of names in capitals. Anything else is an index.
_VARIABLE = re.compile(r"\b(?!gl_WorkGroupSize)(?<!\.)[a-z]\w*\b(?!\()")
_DECLARATION = re.compile(r"\b(?!return|else)(\w+) (?=(\w+)(\[?))")
_ARENA_BLOCK = re.compile(rf"binding = {ARENA_UNIT}\) (\w+) restrict buffer \w+ {{ ivec4 (\w+)")
_DEPTH_CHANGES = {"(": 1, "[": 1, ")": -1, "]": -1}


def instrumented(source):
    source = _COMMENT.sub("", source)
    start = source.index("\n") + 1  # after #version
    lines, sizes = enumerate(source[start:].split("\n"), source.count("\n", 0, start) + 1), {}
    blocks = _ARENA_BLOCK.findall(source)
    marks = {array: READ if way == "readonly" else WRITTEN for way, array in blocks}
    body = "\n".join(_with_bounds_checks(line, number, sizes, marks) for number, line in lines)
    body = _IDS.sub(r"race_\1", body).replace("void main()", "void race_main()")
    return source[:start] + _PRELUDE + body + _MAIN % _filling_shared_memory(source)


def _with_bounds_checks(line, number, sizes, marks):
    """Adds a bounds check to each index in a line of GLSL.

    `sizes` holds the length of each vector declared so far, since Mesa has length() only on arrays.
    `marks` holds the mark for each of the arrays by which the shader reaches the arena.
    """
    for kind, name, is_array in _DECLARATION.findall(line):
        sizes[name] = None if is_array or not kind[-1].isdigit() else kind[-1]
    for bracket in reversed([match.start() for match in re.finditer(r"\[", line)]):
        end = _end_of_expression(line, bracket + 1)
        if _VARIABLE.search(index := line[bracket + 1 : end]):
            array = line[_start_of_operand(line, bracket) : bracket]
            size = sizes.get(array.rpartition(".")[2]) or f"{array}.length()"
            size = "4" if array.endswith((")", "]")) else size
            index = f"race_index({index}, {size}, {number})"
            if array in marks:
                index = f"race_mark({index}, {marks[array]}u)"
            line = line[: bracket + 1] + index + line[end:]
    for call in reversed(list(_TEXEL_ACCESS.finditer(line))):
        end = _end_of_expression(line, call.end())
        size = f"textureSize({call[2]}, 0)" if call[1] == "texelFetch" else f"imageSize({call[2]})"
        position = f"race_index({line[call.end() : end]}, {size}, {number})"
        line = line[: call.end()] + position + line[end:]
    return line


def _end_of_expression(text, start):
    depth = 0
    for position in range(start, len(text)):
        depth += _DEPTH_CHANGES.get(text[position], 0)
        if depth < 0 or (depth == 0 and text[position] == ","):
            return position
    return len(text)


def _start_of_operand(text, end):
    depth = 0
    for position in reversed(range(end)):
        depth -= _DEPTH_CHANGES.get(text[position], 0)
        if depth < 0 or (depth == 0 and not re.match(r"[\w.(\[]", text[position])):
            return position + 1
    return 0


def _filling_shared_memory(source):
    """Returns GLSL that fills all shared variables with zeros, or in a hostile run with NaNs."""
    structs = dict(re.findall(r"\bstruct (\w+) \{(.*?)\}", source, re.DOTALL))

    def fill(declarations, owner=""):
        statements = []
        for kind, names in re.findall(r"(\w+) ([^;]+);", re.sub(r"\b\w+p ", "", declarations)):
            while names:
                end = _end_of_expression(names, 0)
                variable = owner + re.search(r"\w+", names)[0]
                for _ in re.findall(r"\[[^]]*\]", names[:end]):
                    i = f"race_{variable.count('[')}"
                    statements.append(f"for (int {i} = 0; {i} < {variable}.length(); ++{i})")
                    variable += f"[{i}]"
                if kind in structs:
                    statements.append(f"{{ {fill(structs[kind], f'{variable}.')} }}")
                else:
                    bits = "race_is_hostile ? -1 : 0"
                    is_float = kind.startswith(("float", "vec", "mat"))
                    value = f"intBitsToFloat({bits})" if is_float else bits
                    statements.append(f"{variable} = {kind}({value});")
                names = names[end + 1 :]
        return " ".join(statements)

    if not (shared := re.findall(r"^\s*shared (.*;)", source, re.MULTILINE)):
        return ""
    filling = fill(" ".join(shared))
    return f"if (gl_LocalInvocationIndex == 0u) {{ {filling} }} memoryBarrierShared(); barrier();"


_FORMATS = {
    stored.internal_format: stored
    for stored in (
        *(texture_format(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32)),
        *(texture_format(f"float{bits}") for bits in (16, 32)),
        *(texture_format(dtype, normalized=True) for dtype in ("int8", "uint8")),
    )
}


class Instruments:
    """Runs the instrumented shaders, fills new memory, and adds a fault for each bad index."""

    def __init__(self, driver, faults, is_hostile, on_arena_access):
        """`on_arena_access` gets the arena's GL name and its texels' marks after a dispatch."""
        self._driver, self._faults, self._is_hostile = driver, faults, is_hostile
        self._on_arena_access = on_arena_access
        driver.before("DispatchCompute", self._prepare)
        driver.after("DispatchCompute", self._collect)
        driver.after("TexStorage2D", self._fill_texture)
        driver.after("TexStorage3D", self._fill_texture)
        driver.after("BufferData", self._fill_buffer)

    def _new_memory(self, size):
        """Returns zeros or, in a hostile run, 0xFF bytes, which are a NaN in every format."""
        return np.full(size, 0xFF * self._is_hostile, np.uint8).tobytes()

    def _fill_texture(self, target, _levels, internal_format, *sides):
        stored = _FORMATS[internal_format]
        texels = self._new_memory(np.prod(sides) * stored.texel_bytes)
        box = *[0] * len(sides), *map(int, sides)
        pixels = int(stored.format), int(stored.pixel_type), texels
        with self._driver.binding(GL.GL_PIXEL_UNPACK_BUFFER, 0):
            self._driver.call(f"TexSubImage{len(sides)}D", target, 0, *box, *pixels)

    def _fill_buffer(self, target, size, data, _usage):
        if data is None:
            span = ctypes.c_ssize_t(0), ctypes.c_ssize_t(size)
            self._driver.call("BufferSubData", target, *span, self._new_memory(size))

    def _prepare(self, *_):
        driver, target = self._driver, GL.GL_SHADER_STORAGE_BUFFER
        driver.call("Uniform1i", driver.location_of("race_is_hostile"), self._is_hostile)
        self._report = driver.query("GenBuffers", 1)
        self._arena, texels = driver.buffer_at(target, ARENA_UNIT), 0
        if _ARENA_BLOCK.search(driver.source):
            with driver.binding(target, self._arena):
                texels = driver.query("GetBufferParameteriv", target, GL.GL_BUFFER_SIZE) // 16
        self._size = ctypes.c_ssize_t(4 + 4 * texels)
        with driver.binding(target, self._report):
            driver.call(
                "BufferData", target, self._size, bytes(self._size.value), GL.GL_STREAM_READ
            )
            driver.call("BindBufferBase", target, _REPORT_UNIT, self._report)

    def _collect(self, *_):
        driver, target = self._driver, GL.GL_SHADER_STORAGE_BUFFER
        driver.call("MemoryBarrier", GL.GL_BUFFER_UPDATE_BARRIER_BIT)
        with driver.binding(target, self._report):
            span = ctypes.c_ssize_t(0), self._size, GL.GL_MAP_READ_BIT
            address = driver.call("MapBufferRange", target, *span, returns=ctypes.c_void_p)
            words = np.frombuffer(ctypes.string_at(address, self._size.value), np.int32)
            driver.call("UnmapBuffer", target)
        driver.call("DeleteBuffers", 1, ctypes.byref(ctypes.c_uint(self._report)))
        if words.size > 1:
            self._on_arena_access(self._arena, words[1:])
        if line := words[0]:
            text = driver.source.splitlines()[line - 1].strip()
            self._faults.add(("out of bounds", f"{driver.kernel}: {text}"))
