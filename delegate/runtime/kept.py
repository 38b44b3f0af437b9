"""Tensors that stay on the GPU between runs, and the small plans that make and read them."""

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_gl.gl import enums
from tflite_gl.gl.objects import Buffer, Texture
from tflite_gl.kernels.logical.tensor import Array, DType, Shape, Tensor
from tflite_gl.kernels.storage import Storage, in_texture
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.transfers import write_elements
from tflite_gl.runtime.workspace import Workspace

if TYPE_CHECKING:
    from tflite_gl.compiler.graph_io import GraphIO

_MAX_PLANS, _MAX_SPARE_TEXTURES = 32, 16
# Mapping a buffer that the GPU has yet to read would wait for all the work before that.
_STAGING_BUFFERS = 3


class KeptTensor:
    """An output that stayed on the GPU. A runner takes it as an input, and NumPy can read it."""

    def __init__(self, store: "KeptStore", shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self._store = shape, dtype, store
        self._texture: Texture | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor on the GPU cannot be read without a copy")
        return np.asarray(self._store.read(self), dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype} {list(self.shape)} on the GPU>"


def texture_name(kept: KeptTensor) -> int:
    return kept._texture.name if kept._texture else 0


class KeptStore:
    """One delegate's. A texture that is dropped serves a later run, so a stream allocates none."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.context = engine, engine.device.context
        self._workspace, self._lock = Workspace(engine), threading.Lock()
        self._plans: OrderedDict[Hashable, Plan] = OrderedDict()
        # The garbage collector may add to the first on any thread. Only jobs use the second.
        self._dropped = deque[tuple[Hashable, Texture]](maxlen=_MAX_SPARE_TEXTURES)
        self._spare = deque[tuple[Hashable, Texture]](maxlen=_MAX_SPARE_TEXTURES)
        self._staging = deque[Buffer]()

    def owns(self, kept: KeptTensor) -> bool:
        return kept._store is self

    def allocate(self, kept: KeptTensor) -> Storage:
        """Inside a job."""
        storage = in_texture(Tensor(kept.shape, kept.dtype), self.engine.target.limits)
        kind = storage.format, storage.extent
        while self._dropped:
            self._spare.append(self._dropped.popleft())
        if spare := next((each for each in self._spare if each[0] == kind), None):
            self._spare.remove(spare)
        kept._texture = spare[1] if spare else self.engine.texture(*kind)
        weakref.finalize(kept, self._dropped.append, (kind, kept._texture)).atexit = False
        return storage

    def plan(self, key: Hashable, build: Callable[["GraphIO"], None]) -> Plan:
        """The plan of a graph of our own, which is built once for each key."""
        with self._lock:
            if key not in self._plans:
                from tflite_gl.compiler.graph_io import GraphIO
                from tflite_gl.compiler.scheduling import make_schedule

                build(io := GraphIO(self.engine.target))
                schedule = make_schedule(*io.finish(), self.engine.target)
                self._plans[key] = self.context.run(lambda: Plan(schedule, self._workspace))
                if len(self._plans) > _MAX_PLANS:
                    self._plans.popitem(last=False)
            self._plans.move_to_end(key)
            return self._plans[key]

    def read(self, kept: KeptTensor) -> Array:
        def build(io: "GraphIO") -> None:
            io.download(1, io.take_kept(0, kept.shape, kept.dtype).broadcast_to(kept.shape))

        array = np.empty(kept.shape, kept.dtype)
        if array.size:
            plan = self.plan(("read", kept.shape, kept.dtype), build)
            plan.run([], [array.reshape(-1)], {0: texture_name(kept)})
        return array

    def upload(self, array: Array, shape: Shape) -> KeptTensor:
        """The array may have any strides, and another shape with the same elements."""
        kept = KeptTensor(self, shape, array.dtype)
        if array.size:
            self.context.run(lambda: self._write(kept, array))
        return kept

    def _write(self, kept: KeptTensor, array: Array) -> None:
        """Through buffers of our own, or the driver would allocate one for each upload."""
        storage, gl = self.allocate(kept), self.context.gl
        size, target = storage.extent.texels * storage.format.texel_bytes, enums.PIXEL_UNPACK_BUFFER
        buffer = self._staging.popleft() if len(self._staging) == _STAGING_BUFFERS else None
        if buffer is None or buffer.bytes < size:
            buffer = Buffer(self.context, target, enums.STREAM_DRAW, size)
        self._staging.append(buffer)
        assert kept._texture is not None
        try:
            write_elements(buffer, storage.owner, array)
            kept._texture.write_from_buffer(storage.extent)
        finally:
            gl.BindBuffer(target, 0)
        gl.check_errors("uploading")
