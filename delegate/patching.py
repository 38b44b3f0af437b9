"""Adds the delegate to the interpreters of a program that has no setting for it."""

import functools
import importlib.abc
import importlib.machinery
import inspect
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from tflite_gl.api import GLDelegate
from tflite_gl.runtimes import RUNTIME_MODULES


class Injection:
    """The delegate to add. It is made at its first use, since the program may fork before that."""

    active: "Injection | None" = None

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self.made: GLDelegate | None = None

    def delegate(self) -> GLDelegate:
        self.made = self.made or GLDelegate(**self._options)
        return self.made

    def install(self) -> "Injection":
        import multiprocessing

        if Injection.active is None:
            for name in RUNTIME_MODULES:
                if name in sys.modules:
                    _patch(sys.modules[name])
            sys.meta_path.insert(0, _PatchingFinder())
        Injection.active = self
        # A spawned child unpickles its parent's configuration, and so installs this too.
        multiprocessing.current_process()._config["tflite_gl"] = self  # type: ignore[attr-defined]
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _installed, (self._options,)


def _installed(options: dict[str, Any]) -> Injection:
    return Injection(options).install()


def enable(**options: Any) -> GLDelegate:
    """From now on, adds one GLDelegate to every `Interpreter` that this program makes.

    It covers tflite-runtime, ai-edge-litert and TensorFlow, whether they are imported before or
    after. The options are GLDelegate's. A second call replaces the delegate of the first.
    """
    injection = Injection(options)
    delegate = injection.delegate()
    injection.install()
    return delegate


def _patch(module: ModuleType) -> None:
    original = module.Interpreter.__init__
    signature = inspect.signature(original)

    @functools.wraps(original)
    def with_delegate(*arguments: Any, **keywords: Any) -> None:
        bound = signature.bind(*arguments, **keywords)
        delegates = list(bound.arguments.get("experimental_delegates") or ())
        if Injection.active and not any(isinstance(given, GLDelegate) for given in delegates):
            # Last, so that an accelerator of the program's own choice keeps its nodes.
            bound.arguments["experimental_delegates"] = [*delegates, Injection.active.delegate()]
        original(*bound.args, **bound.kwargs)

    module.Interpreter.__init__ = with_delegate


class _PatchingFinder(importlib.abc.MetaPathFinder):
    """Patches a runtime as it is imported, so that none is imported in vain."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in RUNTIME_MODULES:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(fullname, path, target) for f in others)), None)
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec.loader)
        return spec


class _PatchingLoader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _patch(module)
