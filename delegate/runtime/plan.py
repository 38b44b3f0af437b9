"""A plan is a schedule made ready to run: its programs, its textures and its GL commands."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tflite_gl.compiler.schedule import Schedule, Scheduled
from tflite_gl.compiler.specs import Key
from tflite_gl.errors import DelegateError
from tflite_gl.gl import enums
from tflite_gl.gl.context import Units
from tflite_gl.gl.objects import Command, Framebuffer, LateTexture, replay
from tflite_gl.kernels.codegen.accessors import COUNTER_UNIT, IMAGES, STORAGE_BLOCKS, Access
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.runtime.call import Call
from tflite_gl.runtime.dispatch_counter import DispatchCounter
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.plan_objects import PlanObjects
from tflite_gl.runtime.profiler import Profiler
from tflite_gl.runtime.programs import programs_for
from tflite_gl.runtime.recorder import Recorder
from tflite_gl.runtime.records import DispatchRecord, PlanRecord
from tflite_gl.runtime.stores import VariableStore, WeightStore
from tflite_gl.runtime.transfers import Transfers, copy_result


class _Flight(NamedTuple):
    """The buffers reserved for one run, from its submission until its results are read."""

    transfers: Transfers
    counter: DispatchCounter | None


class Plan:
    """A schedule's GL objects and recorded GL commands, which each run only replays.

    Construct it inside a job of the context.
    """

    def __init__(
        self, schedule: Schedule, engine: Engine, weights: WeightStore, variables: VariableStore
    ) -> None:
        boundary, state = schedule.boundary, set(schedule.boundary.state.values())
        self._variables, self._family = variables, engine.target.family
        self._device, self._context, self._gl = engine.device, engine.context, engine.device.gl
        self._gl.take_error()  # clear any error that a failed job left
        scheduled = [*schedule.dispatches, *schedule.assignments]
        dispatches = (each.dispatch for each in scheduled)
        self._programs = programs_for(dispatches, engine)
        self._units = _units_of(scheduled)
        self._profiler = Profiler(engine.device) if engine.options.profile else None

        objects = PlanObjects(schedule, engine, weights, variables)
        # A run that fails changes no resource variable, so those are assigned after its checks.
        may_fail = boundary.checks or self._family.hides_resets
        is_careful = may_fail and not state.issuperset(boundary.assignments)
        early = len(schedule.dispatches if is_careful else scheduled)
        recorder = Recorder(self._gl, self._family)
        self._early = self._record(scheduled[:early], objects, recorder)
        self._commands = [command for commands in self._early for command in commands]
        self._ending, self._footprint = recorder.finish(), recorder.rewind()
        again = self._record(scheduled[:early], objects, recorder)
        self._repeating = [command for commands in again for command in commands]
        """A shorter command list, for when the last run's uniforms and textures are still set."""
        self._late = self._record(scheduled[early:], objects, Recorder(self._gl, self._family))
        self._late_textures = objects.late_textures
        self._callers = {*boundary.textures_in, *boundary.textures_out}
        self._framebuffers: list[Framebuffer] = []
        self._copying = self._record_copies(schedule, objects)

        self.uploads, self.downloads = objects.uploads, boundary.downloads
        self.kept_out, self._errors = boundary.kept_out, list(boundary.checks.values())
        self._reads = set(boundary.variables_read) - state
        self._assigns = set(boundary.assignments) - state
        self._is_counted = self._family.hides_resets and bool(scheduled)
        if self._is_counted:
            buffers = max(self._units.storage_buffers, COUNTER_UNIT + 1)
            self._units = self._units._replace(storage_buffers=buffers)
        self._new_transfers = objects.transfers_factory()
        self._idle = [self._new_flight()]
        self._gl.check("preparing the model")
        # Keep only the GL objects, so that the schedule and its computed constants can be freed.
        self._objects = [*objects.activations.values(), *objects.constants.values()]
        self._can_overlap = not (self._late or self._copying or self._profiler)
        # A model's own state, which is in variables or travels with the run, must never be left
        # half updated. A runner's state is marked invalid instead.
        travels = {each.key for each in self.uploads} & {each.key for each in self.downloads}
        self._is_interruptible = self._can_overlap and not (self._assigns or travels)
        self.waits = bool(boundary.received or self._is_counted)
        self.record = PlanRecord(
            dispatches=[DispatchRecord(s.dispatch.shader, s.nodes, s.selection) for s in scheduled],
            activation_bytes=sum(each.bytes for each in objects.activations.values()),
            weights={id(stored): stored.bytes for stored in objects.constants.values()},
            waits=int(self.waits),
            bytes_up=sum(upload.tensor.padded_bytes for upload in self.uploads),
            bytes_down=sum(tensor.padded_bytes for tensor in boundary.received),
        )

    def run(self, call: Call, memory: Mapping[Key, Array]) -> None:
        """Runs the plan for a call. The GL thread can do other work while this waits.

        `memory` has flat views of the tensors that the interpreter holds. Other inputs come from
        `call.inputs`, and other outputs go to `call.results`. A failed run changes no output.
        """
        inputs = [
            memory[each.key] if each.key in memory else call.inputs[each.key]
            for each in self.uploads
        ]
        outputs, may_overlap = [], call.may_overlap and self._can_overlap
        for each in self.downloads:
            if each.key in memory:
                outputs.append(memory[each.key])
                may_overlap = False  # the interpreter's next node is about to read it
            else:
                call.results[each.key] = np.empty(each.shape, each.dtype)
                outputs.append(call.results[each.key].reshape(-1))
        submit = partial(self._submit, inputs, outputs, call.textures)
        if may_overlap and call.has_later_fence:
            call.waits.append(partial(self._context.run, self._context.run(submit)))
        elif may_overlap:
            call.waits.append(self._context.start_fenced(submit))
        elif self.waits:
            self._context.run_fenced(submit, is_interruptible=self._is_interruptible)
        else:
            self._context.run(lambda: submit()())

    def _record(
        self, scheduled: list[Scheduled], objects: PlanObjects, recorder: Recorder
    ) -> list[list[Command]]:
        """Returns each dispatch's GL commands. The last list ends with a memory barrier."""
        recorded = [
            recorder.dispatch(
                dispatch,
                self._programs[dispatch.shader],
                objects.uniforms_of(dispatch),
                [objects.behind(binding.storage) for binding in dispatch.bindings],
            )
            for dispatch, _, _ in scheduled
        ]
        if recorded:
            recorded[-1] += recorder.finish()
        return recorded

    def _record_copies(self, schedule: Schedule, objects: PlanObjects) -> list[Command]:
        """Returns the GL commands that copy outputs into the caller's textures.

        They are copied because a shader can write only to textures with immutable storage.
        """
        commands: list[Command] = []
        for key, bound in schedule.boundary.textures_out.items():
            source, (_, height, width, _) = objects.texture_of(bound.tensor), bound.tensor.shape
            destination = self._late_textures[key] = LateTexture(source.format, source.extent)
            self._framebuffers.append(Framebuffer(self._context, source))
            commands += [
                self._framebuffers[-1].bind_command(),
                (self._gl.BindTexture, (destination.target, destination.name)),
                (self._gl.CopyTexSubImage2D, (destination.target, 0, 0, 0, 0, 0, width, height)),
            ]
        return commands

    def _new_flight(self) -> _Flight:
        counter = DispatchCounter(self._context) if self._is_counted else None
        return _Flight(self._new_transfers(), counter)

    def _submit(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        textures: Mapping[Key, Callable[[], int]],
    ) -> Callable[[], None]:
        """Issues a run's commands, and returns the function that collects its results."""
        if not self._reads <= self._variables.assigned:
            raise DelegateError("READ_VARIABLE reads a variable that has not been assigned")
        for key, texture in self._late_textures.items():
            name = texture.name.value = textures[key]()
            if key in self._callers and not self._gl.IsTexture(name):
                raise DelegateError(f"{name} is not a texture of this context any more")
        self._context.borrow(self._units)
        flight = self._idle.pop() if self._idle else self._new_flight()
        flight.transfers.send(inputs)
        if flight.counter:
            flight.counter.start()
        self._dispatch()
        flight.transfers.request_results()
        self._gl.check_errors("running the model")
        if not self._late:
            self._variables.assigned |= self._assigns
        return partial(self._collect, flight, outputs)

    def _dispatch(self) -> None:
        is_in_place = self._device.vacate(self._footprint)
        try:
            if self._profiler:
                self._profiler.replay(self._early, self.record.dispatches)
            else:
                replay(self._repeating if is_in_place else self._commands)
        except KeyboardInterrupt:
            replay(self._ending)
            raise
        self._device.occupy(self._footprint)

    def _collect(self, flight: _Flight, outputs: Sequence[Array]) -> None:
        if flight.counter:
            flight.counter.require(len(self._early))
        if results := flight.transfers.results:
            received = results.map(enums.MAP_READ_BIT)
            try:
                self._gl.check("running the model")
                self._deliver(received, outputs)
            finally:
                results.buffer.unmap()
        if self._copying or self._late or not results:
            replay(self._copying)
            self._assign(flight.counter)
            self._gl.check("running the model")
        if self._profiler:
            self._profiler.collect()
        self._idle.append(flight)  # a failed run never gets here, so a raised flag is not reused

    def _deliver(self, received: list[Array], outputs: Sequence[Array]) -> None:
        for flag, message in zip(received[len(outputs) :], self._errors, strict=True):
            if flag.item():
                raise DelegateError(message)
        for output, words in zip(outputs, received, strict=False):
            copy_result(output, words)

    def _assign(self, counter: DispatchCounter | None) -> None:
        if not self._late:
            return
        if counter:
            counter.start()
        self._device.forget_occupants()
        if self._profiler:
            self._profiler.replay(self._late, self.record.dispatches[len(self._early) :])
        else:
            replay([command for commands in self._late for command in commands])
        if counter:
            counter.require(len(self._late))
        self._variables.assigned |= self._assigns


def _units_of(scheduled: list[Scheduled]) -> Units:
    def count(*accesses: Access) -> int:
        bindings = (binding for each in scheduled for binding in each.dispatch.bindings)
        return max((b.unit + 1 for b in bindings if b.access in accesses), default=0)

    return Units(
        samplers=count(Access.SAMPLER),
        images=count(*IMAGES),
        storage_buffers=count(*STORAGE_BLOCKS),
        uniform_blocks=count(Access.UNIFORM_BLOCK),
    )
