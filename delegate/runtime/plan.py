"""A partition for one set of shapes: its programs, its textures and the GL calls of a run."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from tflite_gl.compiler.passes.texture_reuse import Slot
from tflite_gl.compiler.schedule import Schedule
from tflite_gl.compiler.translation import Translation
from tflite_gl.errors import DelegateError
from tflite_gl.gl import enums
from tflite_gl.gl.objects import Buffer, Call, Framebuffer, Texture, replay
from tflite_gl.kernels import layout
from tflite_gl.kernels.codegen.bindings import Binding
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.records import DispatchRecord, PlanRecord
from tflite_gl.runtime.recorder import CallersTexture, Input, Recorder
from tflite_gl.runtime.settings import Settings
from tflite_gl.runtime.transfers import ReadBack, Upload
from tflite_gl.runtime.variables import Variables

# No driver may ask for a coarser alignment of a uniform block's range.
_BLOCK_ALIGNMENT = 256


class _Storage:
    """Finds or makes the GL object behind each tensor of a schedule."""

    def __init__(self, schedule: Schedule, settings: Settings, variables: Variables) -> None:
        self._schedule, self._variables = schedule, variables
        self._device, self._limits = settings.device, settings.target.limits
        self.activations: dict[Slot | Tensor, Texture] = {}
        self.weights: dict[tuple[Tensor, bool], Texture | Buffer] = {}
        self.callers: dict[Tensor, CallersTexture] = {}

    def texture(self, tensor: Tensor) -> Texture:
        root, context = self._schedule.root(tensor), self._device.context
        if root.data is not None:
            if (root, False) not in self.weights:
                self.weights[root, False] = self._device.constant(root, self._limits.texture_size)
            texture = self.weights[root, False]
            assert isinstance(texture, Texture)
            return texture
        if slot := self._schedule.slots.get(root):
            if slot not in self.activations:
                self.activations[slot] = Texture(context, slot.format, slot.extent)
            return self.activations[slot]
        own = self.activations if root.picture else self._variables.textures
        if root not in own:
            extent = layout.extent_of(root, self._limits.texture_size)
            own[root] = Texture(context, layout.format_of(root), extent)
        return own[root]

    def input(self, binding: Binding) -> Input:
        tensor, access, unit = binding
        if tensor in self.callers:
            return Input(self.callers[tensor], access, unit)
        if access != "uniform_block":
            return Input(self.texture(tensor), access, unit)
        if (tensor, True) not in self.weights:
            size = self._limits.uniform_block_bytes
            self.weights[tensor, True] = self._device.uniform_block(tensor, size)
        return Input(self.weights[tensor, True], access, unit)


class Plan:
    """Made and run inside jobs of the device's context. A run builds nothing."""

    def __init__(
        self, translation: Translation, schedule: Schedule, settings: Settings, variables: Variables
    ) -> None:
        context, side = settings.device.context, settings.target.limits.texture_size
        self._gl, self._profile, self._variables = context.gl, settings.options.profile, variables
        self._gl.take_error()  # left by a job that failed halfway
        storage = _Storage(schedule, settings, variables)
        storage.callers = {tensor: CallersTexture() for tensor in translation.pictures_in.values()}
        self._callers = {i: storage.callers[t] for i, t in translation.pictures_in.items()}
        self._record_dispatches(schedule, storage, settings)

        self.uploads = [u for u in translation.uploads if u.tensor in schedule.lifetimes]
        self._uploads = [Upload(u.tensor, storage.texture(u.tensor), side) for u in self.uploads]
        self.downloads = translation.downloads
        self._flags = [(np.zeros(1, np.int32), message) for message in translation.checks.values()]
        results = [*(download.tensor for download in self.downloads), *translation.checks]
        sources = [(tensor, storage.texture(tensor)) for tensor in results]
        self._read_back = ReadBack(context, sources, side) if sources else None
        self._framebuffers: list[Framebuffer] = []
        for index, tensor in translation.pictures_out.items():
            self._record_copy(index, tensor, Framebuffer(context, storage.texture(tensor)))
        self._reads, self._assigns = set(translation.variables_read), set(translation.assignments)
        self._gl.check("preparing the model")

        # Only the objects are kept, so that the weights' arrays can go.
        activations, weights = set(storage.activations.values()), set(storage.weights.values())
        self._objects = [*activations, *weights]
        self.record = PlanRecord(
            [DispatchRecord(d.shader, nodes) for d, nodes in schedule.dispatches],
            sum(texture.bytes for texture in activations),
            sum(stored.bytes for stored in weights),
        )

    def _record_dispatches(self, schedule: Schedule, storage: _Storage, settings: Settings) -> None:
        device, blocks, offsets = settings.device, bytearray(), []
        for dispatch, _ in schedule.dispatches:
            offsets.append(len(blocks))
            blocks += dispatch.parameters + bytes(-len(dispatch.parameters) % _BLOCK_ALIGNMENT)
        self._parameters = Buffer(device.context, enums.UNIFORM_BUFFER, len(blocks), bytes(blocks))
        self._programs = [
            device.program(dispatch.shader, settings.cache) for dispatch, _ in schedule.dispatches
        ]
        recorder = Recorder(self._gl, settings.target.tuning.dispatch_work)
        self._dispatches = [
            recorder.dispatch(
                program,
                (self._parameters, offset, len(dispatch.parameters)),
                [storage.input(binding) for binding in dispatch.inputs],
                storage.texture(dispatch.output),
                (dispatch.groups, dispatch.work),
            )
            for (dispatch, _), program, offset in zip(
                schedule.dispatches, self._programs, offsets, strict=True
            )
        ]
        self._calls = [call for calls in self._dispatches for call in calls]
        self._closing: list[Call] = recorder.finish()

    def _record_copy(self, index: int, picture: Tensor, source: Framebuffer) -> None:
        """A copy works on any texture, where a shader can write only to immutable ones."""
        destination = self._callers[index] = CallersTexture()
        _, height, width, _ = picture.shape
        self._framebuffers.append(source)
        self._closing += [
            source.bind_call(),
            (self._gl.BindTexture, (destination.target, destination.name)),
            (self._gl.CopyTexSubImage2D, (destination.target, 0, 0, 0, 0, 0, width, height)),
        ]

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], textures: Mapping[int, int]
    ) -> None:
        """The arrays go with `uploads` and `downloads`; `textures` are the caller's, by tensor."""
        if not self._reads <= self._variables.assigned:
            raise DelegateError("READ_VARIABLE reads a variable that has not been assigned")
        for index, texture in self._callers.items():
            texture.name.value = textures[index]
        for upload, elements in zip(self._uploads, inputs, strict=True):
            upload.send(elements)
        if self._profile:
            self._replay_timed()
        else:
            replay(self._calls)
        replay(self._closing)
        if self._read_back:
            self._read_back.receive([*outputs, *(flag for flag, _ in self._flags)])
        else:
            self._gl.check("running the model")
        self._variables.assigned |= self._assigns
        for flag, message in self._flags:
            if flag[0]:
                raise DelegateError(message)

    def _replay_timed(self) -> None:
        self._gl.Finish()
        for calls, record in zip(self._dispatches, self.record.dispatches, strict=True):
            start = time.perf_counter()
            replay(calls)
            self._gl.Finish()
            record.seconds = time.perf_counter() - start
