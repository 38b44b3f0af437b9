"""Patches the runtimes so that each interpreter gets the delegate.

`enable` installs the patches.
"""

from __future__ import annotations

import atexit
import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, overload

from tflite_gl.injection.activity import ACTIVITY, COMPILED_MODEL, NO_INTERPRETER, warn
from tflite_gl.injection.imports import patch_modules
from tflite_gl.injection.policy import Policy, StandIn
from tflite_gl.options import PREFERENCES, checked, choice, flag
from tflite_gl.stock.runtimes import RUNTIME_MODULES

if TYPE_CHECKING:
    from tflite_gl.api import GLDelegate

_policy: Policy | None = None


@overload
def enable(
    *, fallback: Literal[False] = ..., only_if_faster: Literal[False] = ..., **options: Any
) -> GLDelegate: ...
@overload
def enable(
    *,
    fallback: bool | str = ...,
    only_if_faster: bool | str = ...,
    prefer: str = ...,
    **options: Any,
) -> GLDelegate | StandIn: ...
def enable(
    *,
    fallback: bool | str = False,
    only_if_faster: bool | str = False,
    prefer: str = "latency",
    **options: Any,
) -> GLDelegate | StandIn:
    """From now on, adds one GLDelegate to every `Interpreter` that this program makes.

    It covers tflite-runtime, ai-edge-litert and TensorFlow, whether they are imported before or
    after. A second call replaces the delegate of the first.

    Args:
        fallback: With no usable driver, or if delegation fails, warn once and use the CPU.
        only_if_faster: Time each model once on the GPU and the CPU, remember the result, and use
            the faster. It implies `fallback`.
        prefer: "cpu_time" chooses by the CPU time that a run takes, and implies `only_if_faster`.
        options: Any of GLDelegate's options.

    Returns:
        The delegate. With `only_if_faster` or with no driver, this is a stand-in that has `report`,
        `runner`, `stateful_runner` and `frame`.
    """
    manner = flag("fallback", fallback), flag("only_if_faster", only_if_faster)
    policy = Policy(checked(options), *manner, choice("prefer", prefer, PREFERENCES))
    delegate = policy.offer({})
    install(policy)
    pass_on_to_spawned_children(policy)
    atexit.unregister(_warn_if_unused)
    atexit.register(_warn_if_unused)
    return delegate


def install(policy: Policy | None) -> None:
    global _policy
    _policy = policy
    if policy:
        _patch_once()


def pass_on_to_spawned_children(policy: Policy) -> None:
    """Makes the processes that `multiprocessing` spawns inherit the settings of `enable`.

    The policy goes into the process configuration, which each child unpickles.
    """
    import multiprocessing

    multiprocessing.current_process()._config["tflite_gl"] = _PickledPolicy(policy)  # type: ignore[attr-defined]


class _PickledPolicy:
    def __init__(self, policy: Policy) -> None:
        self._settings = policy.options, policy.fallback, policy.only_if_faster, policy.prefer

    def __reduce__(self) -> tuple[Any, ...]:
        ACTIVITY.has_children = True
        return _inherit, self._settings


def _inherit(*settings: Any) -> _PickledPolicy:
    install(policy := Policy(*settings))
    return _PickledPolicy(policy)


def _warn_if_unused() -> None:
    """Warns if the program made no interpreter. Under `tflite-gl run`, the launcher does that."""
    import multiprocessing

    is_alone = not (ACTIVITY.has_children or ACTIVITY.listener or multiprocessing.parent_process())
    if is_alone and not (ACTIVITY.made_interpreter or ACTIVITY.used_compiled_model):
        warn(NO_INTERPRETER)


@functools.cache
def _patch_once() -> None:
    patches = dict.fromkeys(RUNTIME_MODULES, _patch_runtime)
    patch_modules(patches | {"ai_edge_litert.compiled_model": _patch_compiled_model})


def _patch_runtime(module: ModuleType) -> None:
    import inspect

    kind, original = module.Interpreter, module.Interpreter.__init__
    signature = inspect.signature(original)

    @functools.wraps(original)
    def initialize(interpreter: Any, /, *positional: Any, **keywords: Any) -> None:
        if _policy is None:
            original(interpreter, *positional, **keywords)
            return
        _, *arguments = signature.bind(interpreter, *positional, **keywords).arguments.items()
        ACTIVITY.made_interpreter = True
        try:
            _policy.initialize(interpreter, kind, original, dict(arguments))
        finally:
            ACTIVITY.changed()

    def new_delegate(cls: type, library: object = None, options: Any = None) -> object:
        from tflite_gl.injection.libraries import options_for

        ours = options_for(library, options or {}) if _policy else None
        if _policy is None or ours is None:
            return object.__new__(cls)
        try:
            return _policy.offer(checked(ours))
        except TypeError as error:
            raise ValueError(str(error)) from None  # `load_delegate` promises a ValueError

    kind.__init__ = initialize
    # The program may hold `load_delegate` already, but that looks this class up at each call.
    module.Delegate.__new__ = staticmethod(new_delegate)


def _patch_compiled_model(module: ModuleType) -> None:
    original = module.CompiledModel.__init__

    @functools.wraps(original)
    def initialize(*positional: Any, **keywords: Any) -> None:
        original(*positional, **keywords)
        if _policy:
            is_first, ACTIVITY.used_compiled_model = not ACTIVITY.used_compiled_model, True
            ACTIVITY.changed()
            if _policy.is_strict:
                raise RuntimeError(f"tflite-gl: strict=True, but {COMPILED_MODEL}")
            if is_first:
                warn(COMPILED_MODEL)

    module.CompiledModel.__init__ = initialize
