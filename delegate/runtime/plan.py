"""A partition for one set of shapes: its programs, its textures and the GL commands of a run."""

import time
from collections.abc import Mapping, Sequence

from tflite_gl.compiler.schedule import Schedule, Scheduled
from tflite_gl.compiler.texture_reuse import Slot
from tflite_gl.errors import DelegateError
from tflite_gl.gl.context import Units
from tflite_gl.gl.objects import Buffer, Command, Framebuffer, Texture, replay
from tflite_gl.kernels.codegen.accessors import Access
from tflite_gl.kernels.codegen.dispatch import COUNTER_UNIT
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.kernels.storage import Storage
from tflite_gl.runtime.lost_jobs import DispatchCounter
from tflite_gl.runtime.programs import programs_for
from tflite_gl.runtime.recorder import Bindable, CallersTexture, Recorder
from tflite_gl.runtime.records import DispatchRecord, PlanRecord
from tflite_gl.runtime.transfers import ReadBack, Upload, narrow_into
from tflite_gl.runtime.workspace import Workspace


class _Objects:
    """Finds or makes the GL object behind each storage of a schedule."""

    def __init__(self, schedule: Schedule, workspace: Workspace) -> None:
        self._schedule, engine = schedule, workspace.engine
        self._weights, self._variables = workspace.weights, workspace.variables
        slots = dict.fromkeys(schedule.slots.values())
        self.activations: dict[Slot, Texture] = {
            s: engine.texture(s.format, s.extent) for s in slots
        }
        self.constants: set[Texture | Buffer] = set()
        self.pictures = {p.tensor: CallersTexture() for p in schedule.boundary.textures_in.values()}

    def behind(self, storage: Storage) -> Bindable:
        owner = storage.owner
        if owner in self._schedule.slots:
            return self.activations[self._schedule.slots[owner]]
        if owner.constant:
            self.constants.add(stored := self._weights.get(storage))
            return stored
        return self.pictures.get(owner) or self._variables.get(storage)

    def texture_of(self, tensor: Tensor) -> Texture:
        texture = self.behind(self._schedule.storages[tensor])
        assert isinstance(texture, Texture)
        return texture


class Plan:
    """Made and run inside jobs of the device's context. A run builds nothing."""

    def __init__(self, schedule: Schedule, workspace: Workspace) -> None:
        self._engine = engine = workspace.engine
        self._variables, self._family = workspace.variables, workspace.target.family
        self._context, self._gl = engine.device.context, engine.device.gl
        self._gl.take_error()  # left by a job that failed halfway
        boundary, scheduled = schedule.boundary, [*schedule.dispatches, *schedule.assignments]
        shaders = (each.dispatch.shader for each in scheduled)
        self._programs = programs_for(shaders, engine.device, engine.cache)
        objects = _Objects(schedule, workspace)
        self._units, self._counter = _units_of(scheduled), None
        if self._family.hides_resets and scheduled:
            self._units = self._units._replace(storage_buffers=COUNTER_UNIT + 1)
            self._counter = DispatchCounter(self._context)
        self._computing = self._record(schedule.dispatches, objects)
        self._assigning = self._record(schedule.assignments, objects)
        self._framebuffers: list[Framebuffer] = []
        self._callers = {i: objects.pictures[p.tensor] for i, p in boundary.textures_in.items()}
        self._copying = [
            command
            for index, picture in boundary.textures_out.items()
            for command in self._record_copy(index, picture.tensor, objects)
        ]
        uploads = {
            tensor: Upload(schedule.storages[tensor], objects.texture_of(tensor))
            for tensor in boundary.sent
            if tensor in schedule.slots
        }
        self.uploads = [upload for upload in boundary.uploads if upload.tensor in uploads]
        self.downloads, self._errors = boundary.downloads, list(boundary.checks.values())
        self._uploads = [uploads[upload.tensor] for upload in self.uploads]
        sources = [(tensor, objects.texture_of(tensor)) for tensor in boundary.received]
        self._read_back = ReadBack(self._context, sources) if sources else None
        self._reads, self._assigns = set(boundary.variables_read), set(boundary.assignments)
        self._gl.check("preparing the model")

        # The schedule may go, and with it the constants that were computed for it.
        self._objects = [*objects.activations.values(), *objects.constants]
        self.record = PlanRecord(
            dispatches=[DispatchRecord(s.dispatch.shader, s.nodes, s.selection) for s in scheduled],
            activation_bytes=sum(texture.bytes for texture in objects.activations.values()),
            weights={id(stored): stored.bytes for stored in objects.constants},
            waits=int(bool(sources or self._counter)),
            bytes_up=sum(upload.bytes for upload in uploads.values()),
            bytes_down=self._read_back.bytes if self._read_back else 0,
        )

    def _record(self, scheduled: list[Scheduled], objects: _Objects) -> list[list[Command]]:
        """The commands of each dispatch. The last one's end with a barrier for whatever follows."""
        recorder = Recorder(self._gl, self._family)
        recorded = [
            recorder.dispatch(
                dispatch,
                self._programs[dispatch.shader],
                [objects.behind(binding.storage) for binding in dispatch.bindings],
            )
            for dispatch, _, _ in scheduled
        ]
        if recorded:
            recorded[-1] += recorder.finish()
        return recorded

    def _record_copy(self, index: int, picture: Tensor, objects: _Objects) -> list[Command]:
        """A copy works on any texture, where a shader can write only to immutable ones."""
        destination = self._callers[index] = CallersTexture()
        _, height, width, _ = picture.shape
        self._framebuffers.append(Framebuffer(self._context, objects.texture_of(picture)))
        return [
            self._framebuffers[-1].bind_command(),
            (self._gl.BindTexture, (destination.target, destination.name)),
            (self._gl.CopyTexSubImage2D, (destination.target, 0, 0, 0, 0, 0, width, height)),
        ]

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], textures: Mapping[int, int]
    ) -> None:
        """The arrays go with `uploads` and `downloads`; `textures` are the caller's, by tensor.

        A run that fails changes no output, no texture of the caller's and no variable.
        """
        if not self._reads <= self._variables.assigned:
            raise DelegateError("READ_VARIABLE reads a variable that has not been assigned")
        for index, texture in self._callers.items():
            if not self._gl.IsTexture(textures[index]):
                raise DelegateError(f"{textures[index]} is not a texture of this context any more")
            texture.name.value = textures[index]
        self._context.borrow(self._units)
        for upload, elements in zip(self._uploads, inputs, strict=True):
            upload.send(elements)
        if self._counter:
            self._counter.start()
        self._replay(self._computing, 0)
        if self._read_back:
            with self._read_back.received() as received:
                self._require_finished(len(self._computing))
                self._deliver(received, outputs)
        if self._copying or self._assigning or not self._read_back:
            replay(self._copying)
            self._replay(self._assigning, len(self._computing))
            self._gl.check("running the model")
            self._require_finished(len(self._computing) + len(self._assigning))
        self._variables.assigned |= self._assigns

    def _replay(self, dispatches: list[list[Command]], first_record: int) -> None:
        if not self._engine.options.profile:
            for commands in dispatches:
                replay(commands)
            return
        self._gl.Finish()
        for commands, record in zip(
            dispatches, self.record.dispatches[first_record:], strict=False
        ):
            start = time.perf_counter()
            replay(commands)
            self._gl.Finish()
            record.seconds = time.perf_counter() - start

    def _deliver(self, received: list[Array], outputs: Sequence[Array]) -> None:
        for flag, message in zip(received[len(outputs) :], self._errors, strict=True):
            if flag.item():
                raise DelegateError(message)
        for output, words in zip(outputs, received, strict=False):
            narrow_into(output, words)

    def _require_finished(self, dispatches: int) -> None:
        if self._counter:
            self._counter.require(dispatches)


def _units_of(scheduled: list[Scheduled]) -> Units:
    def count(*accesses: Access) -> int:
        bindings = (binding for each in scheduled for binding in each.dispatch.bindings)
        return max((b.unit + 1 for b in bindings if b.access in accesses), default=0)

    return Units(
        samplers=count(Access.SAMPLER),
        images=count(Access.IMAGE, Access.WRITTEN_IMAGE),
        storage_buffers=count(Access.BUFFER),
        uniform_blocks=count(Access.UNIFORM_BLOCK),
    )
