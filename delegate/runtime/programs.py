"""Finds each shader's program: in memory, else in the cache folder, else by compiling it."""

import weakref
from collections import OrderedDict
from collections.abc import Iterable

from tflite_gl.gl.device import Device
from tflite_gl.gl.program import Program
from tflite_gl.kernels.codegen.accessors import Access, sampler_name, with_images_moved
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.shader import Shader
from tflite_gl.runtime.cache import Cache

_FOLDER, _KEPT_PROGRAMS = "programs", 256
_RECENT = weakref.WeakKeyDictionary[Device, OrderedDict[Shader, Program]]()


def programs_for(
    dispatches: Iterable[Dispatch], device: Device, cache: Cache
) -> dict[Shader, Program]:
    """Returns the GL program for each dispatch's shader. Call this on the GL thread.

    All compilations are started before any is waited for.
    """
    recent = _RECENT.setdefault(device, OrderedDict())
    is_cached = device.has_program_binaries and cache.folder
    programs: dict[Shader, Program] = {}
    compiling: dict[str, Program] = {}
    bindings = {dispatch.shader: dispatch.bindings for dispatch in dispatches}
    for shader in bindings:
        program = programs[shader] = recent.get(shader) or Program(device.context)
        if shader not in recent:
            key = "\n".join((device.vendor, device.renderer, device.version, shader.fingerprint()))
            first = program.first_image_unit = device.first_image_unit(key)
            key += f"\n{first}"
            if not (is_cached and (binary := cache.load(_FOLDER, key)) and program.load(binary)):
                source = shader.source(desktop=device.desktop)
                program.start_compiling(with_images_moved(source, first))
                compiling[key] = program
    for key, program in compiling.items():
        program.finish_compiling()
        if is_cached:
            cache.store(_FOLDER, key, program.binary())
    for shader, program in programs.items():
        if shader not in recent:
            names = [sampler_name(b.unit) for b in bindings[shader] if b.access is Access.SAMPLER]
            program.move_samplers(names, device.take_texture_units(len(names)))
        recent[shader] = program
        recent.move_to_end(shader)
    while len(recent) > _KEPT_PROGRAMS:
        recent.popitem(last=False)
    return programs
