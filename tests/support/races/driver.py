"""Intercepts the delegate's GL calls, and asks the driver itself what is bound."""

import contextlib
import ctypes
import functools
import re

from OpenGL import GL

from support.gl import device, source_in

# Programs outlive the check that compiled them, so their sources are kept by GL name.
_SOURCES = {}
_TEXTURE_BINDINGS = {
    GL.GL_TEXTURE_2D: GL.GL_TEXTURE_BINDING_2D,
    GL.GL_TEXTURE_2D_ARRAY: GL.GL_TEXTURE_BINDING_2D_ARRAY,
}
_BUFFER_BINDINGS = {
    GL.GL_SHADER_STORAGE_BUFFER: GL.GL_SHADER_STORAGE_BUFFER_BINDING,
    GL.GL_UNIFORM_BUFFER: GL.GL_UNIFORM_BUFFER_BINDING,
    GL.GL_PIXEL_PACK_BUFFER: GL.GL_PIXEL_PACK_BUFFER_BINDING,
    GL.GL_PIXEL_UNPACK_BUFFER: GL.GL_PIXEL_UNPACK_BUFFER_BINDING,
}


class Driver:
    def __init__(self, patch):
        self._patch, self._gl, shaders = patch, device().gl, {}
        self._function = functools.cache(self._look_up)
        self.before(
            "ShaderSource", lambda name, _, text, __: shaders.update({name: source_in(text)})
        )
        self.before("AttachShader", lambda name, shader: _SOURCES.update({name: shaders[shader]}))

    def before(self, name, hook):
        self._wrap(name, lambda call, *arguments: (hook(*arguments), call(*arguments))[1])

    def after(self, name, hook):
        self._wrap(name, lambda call, *arguments: (call(*arguments), hook(*arguments))[0])

    def _wrap(self, name, wrapper):
        self._patch.setattr(self._gl, name, functools.partial(wrapper, getattr(self._gl, name)))

    def _look_up(self, name, returns):
        address = ctypes.cast(self._gl._address_of(f"gl{name}"), ctypes.c_void_p).value
        return ctypes.CFUNCTYPE(returns)(address)

    def call(self, name, *arguments, returns=ctypes.c_int):
        """Calls a GL function without running any hook."""
        return self._function(name, returns)(*arguments)

    def query(self, name, *arguments):
        result = ctypes.c_int()
        self.call(name, *arguments, ctypes.byref(result))
        return result.value

    @property
    def program(self):
        return self.query("GetIntegerv", GL.GL_CURRENT_PROGRAM)

    @property
    def source(self):
        """The source of the program in use, as the delegate wrote it."""
        return _SOURCES[self.program]

    @property
    def kernel(self):
        return re.search(r"// kernel: (\w+)", self.source)[1]

    def location_of(self, uniform):
        return self.call("GetUniformLocation", self.program, uniform.encode())

    def texture_at(self, target, unit=None):
        active = self.query("GetIntegerv", GL.GL_ACTIVE_TEXTURE)
        self.call("ActiveTexture", active if unit is None else GL.GL_TEXTURE0 + unit)
        name = self.query("GetIntegerv", _TEXTURE_BINDINGS[target])
        self.call("ActiveTexture", active)
        return name

    def buffer_at(self, target, index=None):
        if index is None:
            return self.query("GetIntegerv", _BUFFER_BINDINGS[target])
        return self.query("GetIntegeri_v", _BUFFER_BINDINGS[target], index)

    @contextlib.contextmanager
    def binding(self, target, buffer):
        """Binds a buffer, and afterwards restores the one that the delegate had bound."""
        previous = self.buffer_at(target)
        self.call("BindBuffer", target, buffer)
        yield
        self.call("BindBuffer", target, previous)
