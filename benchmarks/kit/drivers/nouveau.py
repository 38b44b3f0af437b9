"""Gets nouveau's machine code, which only its debug builds print, from its shader cache."""

import ctypes
import re
import struct
import time
from ctypes import CFUNCTYPE, c_size_t, c_ssize_t, c_void_p

_PUT = CFUNCTYPE(None, c_void_p, c_ssize_t, c_void_p, c_ssize_t)
_GET = CFUNCTYPE(c_ssize_t, c_void_p, c_ssize_t, c_void_p, c_ssize_t)
_STATISTICS = re.compile(r"type: 5, local: (\d+), shared: (\d+),.* bytes: (\d+), cached: (\d+)")
_PATIENCE_SECONDS = 20


class CodeCatcher:
    """Replaces the shader cache through EGL_ANDROID_blob_cache, and records what is stored."""

    def __init__(self, spy):
        self._entries = []
        self._zstd = ctypes.CDLL("libzstd.so.1")
        self._callbacks = _PUT(self._put), _GET(lambda *_: 0)
        address = spy.egl.eglGetProcAddress(b"eglSetBlobCacheFuncsANDROID")
        CFUNCTYPE(None, c_void_p, _PUT, _GET)(address)(spy.display, *self._callbacks)

    def _put(self, _key, _key_size, value, size):
        """Records a cache entry, which is its length followed by its zstd-compressed bytes."""
        if size <= 4:
            return  # such an entry only records that a shader once compiled
        entry = ctypes.create_string_buffer(ctypes.c_uint32.from_address(value).value)
        compressed = c_void_p(value + 4), c_size_t(size - 4)
        self._zstd.ZSTD_decompress(entry, c_size_t(len(entry)), *compressed)
        self._entries.append(entry.raw)

    def listing(self, program):
        """Returns a program's 128-bit instructions in hexadecimal, one to a line."""
        local, shared, size, cached = map(
            int, _STATISTICS.search("\n".join(program.messages)).groups()
        )
        # nv50_ir_prog_info_out_serialize writes these three before the code.
        preface = struct.pack("<3I", local, shared, size)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := [e for e in self._entries if len(e) == cached and preface in e]):
            if time.monotonic() > deadline:
                raise RuntimeError("nouveau did not store a program in its cache")
            time.sleep(0.05)  # the cache writes on a thread of its own
        code = found[0].rpartition(preface)[2]
        return "\n".join(code[start : start + 16][::-1].hex() for start in range(0, size, 16))
