"""Keeps the driver's LLVM from crashing a library that the host program imports later.

Older Mesa loads its driver globally, and with it the system's LLVM. Triton, which PyTorch imports
by itself, has another LLVM built in, and would bind half of its calls to the system's.
"""

import contextlib
import ctypes
import functools
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType

_WITH_THEIR_OWN_LLVM = {"triton._C.libtriton"}


class _Preloader:
    """An import hook that preloads the extension modules that have LLVM built in.

    It loads them with RTLD_DEEPBIND, so that they use their own LLVM instead of the driver's.
    """

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if fullname in _WITH_THEIR_OWN_LLVM and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
            spec = importlib.machinery.PathFinder.find_spec(fullname, path)
            if spec and spec.origin:
                with contextlib.suppress(OSError):  # the import itself will say why
                    ctypes.CDLL(spec.origin, os.RTLD_DEEPBIND)


@functools.cache
def shield_later_imports() -> None:
    """Installs an import hook, once, that keeps later imports from binding to the driver's LLVM."""
    if hasattr(os, "RTLD_DEEPBIND"):
        sys.meta_path.insert(0, _Preloader())
