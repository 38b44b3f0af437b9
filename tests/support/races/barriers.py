"""Checks memory barriers against OpenGL ES 3.1, section 7.11.2.

After a shader writes to a texture or a buffer, each kind of access to it needs its own barrier
bit. A shader also needs a barrier before it overwrites what an earlier command reads.
"""

import re

from OpenGL import GL

from support.races.instrumenting import READ, WRITTEN
from tflite_gl.kernels.codegen.accessors import ARENA_UNIT

_BITS = {
    "sampler": GL.GL_TEXTURE_FETCH_BARRIER_BIT,
    "image": GL.GL_SHADER_IMAGE_ACCESS_BARRIER_BIT,
    "storage buffer": GL.GL_SHADER_STORAGE_BARRIER_BIT,
    "uniform block": GL.GL_UNIFORM_BARRIER_BIT,
    "texture update": GL.GL_TEXTURE_UPDATE_BARRIER_BIT,
    "framebuffer": GL.GL_FRAMEBUFFER_BARRIER_BIT,
    "pixel buffer": GL.GL_PIXEL_BUFFER_BARRIER_BIT,
    "buffer update": GL.GL_BUFFER_UPDATE_BARRIER_BIT,
}
_SAMPLER = re.compile(r"uniform (?:highp )?[iu]?sampler2D(Array)? (\w+);")
_RESOURCE = re.compile(
    r"layout\([^)]*binding = (\d+)[^)]*\)([\w ]*?) (buffer|uniform \w+ \{|[iu]?image2D)"
)


class BarrierCheck:
    """Adds a fault for each missing barrier. An object is ("texture" or "buffer", its GL name)."""

    def __init__(self, driver, faults):
        self._driver, self._faults = driver, faults
        self._missing_bits = {}  # for each object that a shader wrote
        self._being_read = set()
        self._writers = {}  # for each buffer, the dispatches that wrote it since its last barrier
        self._marks = {}  # for each arena, how each texel was accessed since its last barrier
        self._uniforms, self._previous = {}, None
        hooks = {
            "MemoryBarrier": self._barrier,
            "Uniform4iv": self._set_uniforms,
            "DispatchCompute": self._dispatch,
            "TexSubImage2D": self._upload,
            "TexSubImage3D": self._upload,
            "CopyTexSubImage2D": self._copy,
            "ReadPixels": self._read_pixels,
            "MapBufferRange": self._update_buffer,
            "BufferSubData": self._update_buffer,
            "DeleteTextures": lambda count, names: self._forget("texture", names[:count]),
            "DeleteBuffers": lambda count, names: self._forget("buffer", names[:count]),
        }
        for name, hook in hooks.items():
            driver.before(name, hook)

    def access_arena(self, name, marks):
        """Checks the texels that the last dispatch read and wrote in an arena."""
        earlier, kernel = self._marks.get(("buffer", name), 0), self._driver.kernel
        if ((earlier & WRITTEN) * marks).any():
            self._faults.add(("no storage buffer barrier", kernel))
        if (((earlier | marks) & READ) * (marks & WRITTEN)).any():
            self._faults.add(("overwritten while it is read", kernel))
        self._marks["buffer", name] = earlier | marks

    def _barrier(self, bits):
        self._missing_bits = {each: left & ~bits for each, left in self._missing_bits.items()}
        for kind, access in (("texture", "image"), ("buffer", "storage buffer")):
            if bits & _BITS[access]:
                self._being_read = {each for each in self._being_read if each[0] != kind}
        if bits & _BITS["storage buffer"]:
            self._writers.clear()
            self._marks.clear()

    def _forget(self, kind, names):
        for name in names:
            self._missing_bits.pop((kind, name), None)
            self._writers.pop((kind, name), None)
            self._marks.pop((kind, name), None)
            self._being_read.discard((kind, name))

    def _require(self, access, accessed, user):
        if self._missing_bits.get(accessed, 0) & _BITS[access]:
            self._faults.add((f"no {access} barrier", user))

    def _upload(self, target, *_):
        self._require("texture update", ("texture", self._driver.texture_at(target)), "upload")
        source = self._driver.buffer_at(GL.GL_PIXEL_UNPACK_BUFFER)
        self._require("pixel buffer", ("buffer", source), "upload")

    def _copy(self, target, *_):
        self._require("texture update", ("texture", self._driver.texture_at(target)), "copy")
        self._read_framebuffer("copy")

    def _read_pixels(self, *_):
        destination = self._driver.buffer_at(GL.GL_PIXEL_PACK_BUFFER)
        self._require("pixel buffer", ("buffer", destination), "read-back")
        self._read_framebuffer("read-back")

    def _read_framebuffer(self, user):
        name = self._driver.query(
            "GetFramebufferAttachmentParameteriv",
            GL.GL_READ_FRAMEBUFFER,
            GL.GL_COLOR_ATTACHMENT0,
            GL.GL_FRAMEBUFFER_ATTACHMENT_OBJECT_NAME,
        )
        self._require("framebuffer", ("texture", name), user)
        self._being_read.add(("texture", name))

    def _update_buffer(self, target, *_):
        self._require("buffer update", ("buffer", self._driver.buffer_at(target)), "the host")

    def _set_uniforms(self, _location, _count, words):
        self._uniforms[self._driver.program] = bytes(words)

    def _dispatch(self, *_):
        program, kernel, uses = self._driver.program, self._driver.kernel, list(self._uses())
        uniforms = self._uniforms[program]
        # A large grid runs in independent parts. The first three uniforms are a part's origin.
        origin, previous, self._previous = uniforms[:12], self._previous, (program, uses)
        is_further_part = any(origin) and previous == self._previous
        for access, mode, used in uses if not is_further_part else ():
            if mode == "write" and used in self._being_read:
                self._faults.add(("overwritten while it is read", kernel))
            if mode == "write" and ("sampler", "read", used) in uses:
                self._faults.add(("sampled and written", kernel))
            # Each dispatch fills its own part of a buffer, so only its repeat overwrites that.
            is_repeat = (program, uniforms) in self._writers.get(used, ())
            if mode == "read" or access == "image" or (mode == "write" and is_repeat):
                self._require(access, used, kernel)
        for access, mode, used in uses:
            if mode == "read":
                self._being_read.add(used)
            else:
                self._missing_bits[used] = ~0
            if (access, mode) == ("storage buffer", "write"):
                self._writers.setdefault(used, set()).add((program, uniforms))

    def _uses(self):
        """Yields (access, mode, object) for each resource of the program in use.

        The mode is "read", "write", or "atomic" for a counter, whose updates need no order.
        """
        driver = self._driver
        for is_array, name in _SAMPLER.findall(driver.source):
            if (location := driver.location_of(name)) >= 0:
                unit = driver.query("GetUniformiv", driver.program, location)
                target = GL.GL_TEXTURE_2D_ARRAY if is_array else GL.GL_TEXTURE_2D
                yield "sampler", "read", ("texture", driver.texture_at(target, unit))
        for unit, qualifiers, kind in _RESOURCE.findall(driver.source):
            modes = {"readonly": "read", "writeonly": "write"}
            mode = next((modes[word] for word in qualifiers.split() if word in modes), None)
            if (kind, int(unit)) == ("buffer", ARENA_UNIT):
                continue
            if kind == "buffer":
                name = driver.buffer_at(GL.GL_SHADER_STORAGE_BUFFER, int(unit))
                assert mode or "atomicAdd" in driver.source
                yield "storage buffer", mode or "atomic", ("buffer", name)
            elif kind.startswith("uniform"):
                name = driver.buffer_at(GL.GL_UNIFORM_BUFFER, int(unit))
                yield "uniform block", "read", ("buffer", name)
            else:
                name = driver.query("GetIntegeri_v", GL.GL_IMAGE_BINDING_NAME, int(unit))
                yield "image", mode, ("texture", name)
