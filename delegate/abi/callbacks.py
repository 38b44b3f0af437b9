"""Implements the TfLiteDelegate that the runtime calls, and keeps its callbacks alive.

The runtime's C++ interpreter can outlive every Python object, including the delegate, because a
`tensor()` view keeps it alive. So the callbacks belong to the subgraph, and are freed with it.
"""

import ctypes
import functools
import logging
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from tflite_gl.abi import structs
from tflite_gl.abi.layout_check import check_layout
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.errors import DelegateError, record_callback_error

_LOG = logging.getLogger("tflite_gl")
# The runtime passes a context and a node, which our callbacks ignore.
_KernelCallback = ctypes.CFUNCTYPE(ctypes.c_int)


class Partition(Protocol):
    """The kernel that replaces one partition of the claimed nodes in the execution plan."""

    def prepare(self) -> None: ...

    def invoke(self) -> None: ...


class DelegatedSubgraph(Protocol):
    """The delegate's state for one subgraph, which lives exactly as long as the subgraph."""

    def claim(self) -> tuple[int, ...]:
        """Returns the indices of the nodes that the delegate takes over.

        Some runtimes undo delegation when a tensor is resized, and then call this again.
        """


class Owner(Protocol):
    def open_subgraph(self, native: Subgraph) -> DelegatedSubgraph: ...

    def open_partition(
        self, subgraph: Any, nodes: tuple[int, ...], outputs: tuple[int, ...]
    ) -> Partition:
        """Makes a partition of a subgraph that `open_subgraph` returned."""


def _report(subgraph: Subgraph, error: BaseException) -> None:
    subgraph.report_error(record_callback_error(error))
    if not isinstance(error, DelegateError):
        _LOG.debug("Unexpected error in a callback", exc_info=error)


def _kernel_callback(subgraph: Subgraph, action: Callable[[], None]) -> Any:
    """Returns a C function that runs `action`, and turns any exception into an error status.

    A Ctrl-C that arrived during a CPU node is raised as soon as Python runs again, before a plain
    function could enter its `try`. A generator resumes inside its `try`, so it catches that too.
    """

    def statuses() -> Iterator[int]:
        status = structs.OK
        while True:
            try:
                while True:
                    yield status
                    action()
                    status = structs.OK
            except GeneratorExit:
                return
            except BaseException as error:
                status = structs.ERROR
                _report(subgraph, error)

    generator = statuses()
    next(generator)
    return _KernelCallback(functools.partial(next, generator, structs.ERROR))


class _Attachment:
    """The state of one delegate on one subgraph."""

    def __init__(self, address: int, delegate: int) -> None:
        self._address, self._delegate = address, delegate
        self._context = structs.Context.from_address(address)
        self._subgraph = Subgraph(address)
        self._owner = _OWNERS[delegate]
        self._callbacks: dict[tuple[tuple[int, ...], ...], tuple[Any, Any]] = {}
        self._add_sentinel()

    @functools.cached_property
    def _delegated(self) -> DelegatedSubgraph:
        return self._owner.open_subgraph(self._subgraph)

    def _add_sentinel(self) -> None:
        """Adds a tensor whose buffer handle the runtime frees as it destroys the subgraph.

        A kernel's `free` cannot detect that moment, since it also runs when delegation is undone.
        """
        index = ctypes.c_int()
        if self._context.AddTensors(self._address, 1, ctypes.byref(index)) != structs.OK:
            raise DelegateError("the runtime failed to add a tensor")
        sentinel = self._context.tensors[index.value]
        sentinel.delegate, sentinel.buffer_handle = self._delegate, 0

    def apply(self) -> None:
        nodes = structs.int_array(self._delegated.claim())
        registration = structs.Registration(custom_name=_NAME, version=1)
        if self._context.ReplaceNodeSubsets(self._address, registration, nodes, self._delegate):
            raise DelegateError("the runtime failed to partition the graph")
        for index in self._subgraph.execution_plan():
            node, registration = self._subgraph.raw_node(index)
            if node.delegate == self._delegate:
                params = structs.DelegateParams.from_address(node.builtin_data)
                prepare, invoke = self._callbacks_for(params)
                # ctypes.cast would make a reference cycle, and so keep the kernel's textures alive.
                registration.prepare = ctypes.c_void_p.from_buffer(prepare).value
                registration.invoke = ctypes.c_void_p.from_buffer(invoke).value

    def close(self) -> None:
        self._subgraph.is_open = False

    def abandon_if_new(self) -> None:
        """Prepares the subgraph for destruction if the failed attempt to delegate it was the first.

        The first attempt runs in the interpreter's constructor, which destroys the interpreter if
        delegation fails.
        """
        if not self._callbacks:
            self._subgraph.abandon()

    def _callbacks_for(self, params: structs.DelegateParams) -> tuple[Any, Any]:
        key = structs.read_ints(params.nodes_to_replace), structs.read_ints(params.output_tensors)
        if key not in self._callbacks:
            partition = self._owner.open_partition(self._delegated, *key)
            self._callbacks[key] = (
                _kernel_callback(self._subgraph, partition.prepare),
                _kernel_callback(self._subgraph, partition.invoke),
            )
        return self._callbacks[key]


_NAME = b"tflite-gl"
_OWNERS: weakref.WeakValueDictionary[int, Owner] = weakref.WeakValueDictionary()
_ATTACHMENTS: dict[tuple[int, int], _Attachment] = {}


def _prepare(context: int, delegate: int) -> int:
    try:
        if (context, delegate) not in _ATTACHMENTS:
            check_layout(structs.Context.from_address(context))
            _ATTACHMENTS[context, delegate] = _Attachment(context, delegate)
        _ATTACHMENTS[context, delegate].apply()
    except BaseException as error:
        _report(Subgraph(context), error)
        if (context, delegate) in _ATTACHMENTS:
            _ATTACHMENTS[context, delegate].abandon_if_new()
        return structs.ERROR
    return structs.OK


def _detach(context: int, delegate: int, _handle: int, pop: Any = _ATTACHMENTS.pop) -> None:
    # This also runs while Python shuts down, when the module's globals may be gone.
    if attachment := pop((context, delegate), None):
        attachment.close()


_PREPARE, _DETACH = structs.PrepareDelegate(_prepare), structs.FreeBufferHandle(_detach)
# Leak one reference, so that these outlive even this module.
ctypes.pythonapi.Py_IncRef(ctypes.py_object((_PREPARE, _DETACH, _NAME)))


def native_delegate(owner: Owner) -> int:
    """Returns the address of a new TfLiteDelegate that opens its subgraphs through `owner`."""
    # With any other flags, models with dynamic tensors or unresolved custom ops fail to load.
    struct = structs.Delegate(
        Prepare=_PREPARE, FreeBufferHandle=_DETACH, flags=structs.ALLOW_DYNAMIC_TENSORS
    )
    # A subgraph's destructor may read these 80 bytes again after it has detached.
    address = structs.copy_to_heap(struct)
    _OWNERS[address] = owner
    return address
