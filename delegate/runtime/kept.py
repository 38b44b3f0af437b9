"""Tensors that stay on the GPU between runs, and the plans that make and read them."""

import functools
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from tflite_gl.compiler.specs import RESULT, Key, ReadKept, RunnerSpec
from tflite_gl.gl import enums
from tflite_gl.gl.objects import Buffer, Texture
from tflite_gl.kernels.logical.tensor import Array, DType, Shape, Tensor
from tflite_gl.kernels.storage import in_texture
from tflite_gl.runtime.call import Call
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.session import Session
from tflite_gl.runtime.transfers import mapped_rows

_MAX_PLANS, _MAX_SPARE_TEXTURES = 32, 16
# Mapping a buffer that the GPU has yet to read would wait for all the work before that.
_STAGING_BUFFERS = 3


class KeptTensor:
    """An output that stayed on the GPU. A runner takes it as an input, and NumPy can read it."""

    def __init__(self, store: "KeptStore", shape: Shape, dtype: DType, is_recycled: bool) -> None:
        self.shape, self.dtype, self.store, self._is_recycled = shape, dtype, store, is_recycled
        self._texture: Texture | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a kept tensor cannot be read without a copy")
        if 0 in self.shape:
            return np.empty(self.shape, dtype or self.dtype)
        read = self.store.run(ReadKept(self.shape, self.dtype), {0: self.texture_name})
        return np.asarray(read, dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype} {list(self.shape)} on the GPU>"

    def texture(self) -> Texture:
        """Returns the tensor's texture, allocating it at first use. Call this inside a GL job."""
        self._texture = self._texture or self.store.take_texture(self, self._is_recycled)
        return self._texture

    def texture_name(self) -> int:
        return (self._texture or self.texture()).name


class KeptOnHost:
    """An output named in `keep`, when the runner is on the CPU. It acts like a `KeptTensor`."""

    def __init__(self, array: Array) -> None:
        self.shape, self.dtype, self._array = array.shape, array.dtype, array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a kept tensor cannot be read without a copy")
        return np.array(self._array, dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype} {list(self.shape)} kept on the CPU>"


class KeptStore:
    """Creates one delegate's `KeptTensor`s, the tensors that stay on the GPU between runs.

    It reuses the textures of freed tensors, so a steady stream of runs allocates none.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self._lock = engine, threading.Lock()
        self._plans: OrderedDict[RunnerSpec, Plan] = OrderedDict()
        # The garbage collector may add to the first on any thread. Only GL jobs use the second.
        self._dropped = deque[tuple[Hashable, Texture]](maxlen=_MAX_SPARE_TEXTURES)
        self._spare = deque[tuple[Hashable, Texture]](maxlen=_MAX_SPARE_TEXTURES)
        self._staging = deque[Buffer]()

    @functools.cached_property
    def _session(self) -> Session:
        return Session(self.engine)

    def empty(self, shape: Shape, dtype: DType, *, is_recycled: bool = True) -> KeptTensor:
        """Returns an uninitialized `KeptTensor` for a run to write.

        With `is_recycled`, its texture is reused for another tensor once this one is freed.
        """
        return KeptTensor(self, shape, dtype, is_recycled)

    def take_texture(self, kept: KeptTensor, is_recycled: bool) -> Texture:
        storage = in_texture(Tensor(kept.shape, kept.dtype), self.engine.target.limits)
        kind = storage.format, storage.extent
        while self._dropped:
            self._spare.append(self._dropped.popleft())
        if spare := next((each for each in self._spare if each[0] == kind), None):
            self._spare.remove(spare)
        texture = spare[1] if spare else self.engine.texture(*kind)
        if is_recycled:
            weakref.finalize(kept, self._dropped.append, (kind, texture)).atexit = False
        return texture

    def run(
        self,
        spec: RunnerSpec,
        textures: Mapping[Any, Callable[[], int]],
        inputs: Mapping[Key, Array] | None = None,
        waits: list[Callable[[], None]] | None = None,
    ) -> Any:
        """Runs a helper graph, such as a frame conversion, and returns any downloaded result.

        Given a `waits` list, this appends a function to it instead of waiting for the GPU. It then
        makes no fence, so call those functions after waiting for the run that uses the result.
        """
        plan = self._plan(spec)
        call = Call(inputs=dict(inputs or {}), textures=dict(textures))
        if waits is not None:
            call.may_overlap, call.has_later_fence, call.waits = plan.waits, True, waits
        plan.run(call, {})
        return call.results.get(RESULT)

    def _plan(self, spec: RunnerSpec) -> Plan:
        with self._lock:
            if spec not in self._plans:
                has_room = len(self._plans) < _MAX_PLANS
                self._plans[spec], _ = self._session.plan(spec, may_store=has_room)
                if not has_room:
                    self._plans.popitem(last=False)
            self._plans.move_to_end(spec)
            return self._plans[spec]

    def upload(self, array: Array, into: KeptTensor | None = None) -> KeptTensor:
        """Copies an array with any strides into a kept tensor, which by default is a new one."""
        kept = into or self.empty(array.shape, array.dtype)
        if array.size:
            self.write(kept, lambda rows: np.copyto(rows, array.reshape(rows.shape)))
        return kept

    def write(self, kept: KeptTensor, fill: Callable[[Array], None]) -> None:
        """Uploads a tensor by calling `fill` on a mapped staging buffer, as [rows, channels]."""
        self.engine.context.run(lambda: self._write(kept, fill))

    def _write(self, kept: KeptTensor, fill: Callable[[Array], None]) -> None:
        # Without staging buffers of our own, the driver would allocate one for each upload.
        texture, context = kept.texture(), self.engine.context
        storage = in_texture(Tensor(kept.shape, kept.dtype), self.engine.target.limits)
        size, target = storage.bytes, enums.PIXEL_UNPACK_BUFFER
        buffer = self._staging.popleft() if len(self._staging) == _STAGING_BUFFERS else None
        if buffer is None or buffer.bytes < size:
            buffer = Buffer(context, target, enums.STREAM_DRAW, size)
        self._staging.append(buffer)
        try:
            with mapped_rows(buffer, storage.owner) as rows:
                fill(rows)
            texture.write_from_buffer(storage.extent)
        finally:
            context.gl.BindBuffer(target, 0)
        context.gl.check_errors("uploading")
