"""Finds each shader's program: in memory, else in the cache folder, else by compiling it."""

import weakref
import zlib
from collections import OrderedDict
from collections.abc import Iterable

from tflite_gl.gl.device import Device
from tflite_gl.gl.program import Program
from tflite_gl.kernels.codegen.accessors import Access, sampler_name, with_images_moved
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.shader import Shader
from tflite_gl.runtime.engine import Engine

_FOLDER, _KEPT_PROGRAMS = "programs", 256
_RECENT = weakref.WeakKeyDictionary[Device, OrderedDict[str, Program]]()


def programs_for(dispatches: Iterable[Dispatch], engine: Engine) -> dict[Shader, Program]:
    """Returns the GL program for each dispatch's shader. Call this on the GL thread.

    All compilations are started before any is waited for.
    """
    device, cache = engine.device, engine.cache
    recent = _RECENT.setdefault(device, OrderedDict())
    is_cached = device.has_program_binaries and cache.folder
    programs: dict[str, tuple[Shader, Program]] = {}
    compiling: dict[str, Program] = {}
    bindings = {dispatch.shader: dispatch.bindings for dispatch in dispatches}
    for shader in bindings:
        key, first_image_unit = _identify(shader, engine)
        program = recent.get(key) or Program(device.context, first_image_unit)
        programs[key] = shader, program
        if key in recent:
            continue
        if not (is_cached and (binary := cache.load(_FOLDER, key)) and program.load(binary)):
            source = shader.source(desktop=device.desktop)
            program.start_compiling(with_images_moved(source, first_image_unit))
            compiling[key] = program
    for key, program in compiling.items():
        program.finish_compiling()
        if is_cached:
            cache.store(_FOLDER, key, program.binary())
    for key, (shader, program) in programs.items():
        if key not in recent:
            names = [sampler_name(b.unit) for b in bindings[shader] if b.access is Access.SAMPLER]
            program.move_samplers(names, device.take_texture_units(len(names)))
        recent[key] = program
        recent.move_to_end(key)
    while len(recent) > _KEPT_PROGRAMS:
        recent.popitem(last=False)
    return dict(programs.values())


def _identify(shader: Shader, engine: Engine) -> tuple[str, int]:
    """Returns a program's key in the caches, and the first of its image units.

    A program tends to write to the same texture again, so it needs fewer binds if no other takes
    its units. They are part of its source, so they must be the same in every process.
    """
    device, limits, fingerprint = engine.device, engine.target.limits, shader.fingerprint()
    # In the caller's context, each unit that we use must be saved and restored.
    spare_units = 0 if device.context.kind == "current" else limits.image_units - limits.images
    first = zlib.crc32(fingerprint.encode()) % (spare_units + 1)
    key = "\n".join((device.vendor, device.renderer, device.version, fingerprint, str(first)))
    return key, first
