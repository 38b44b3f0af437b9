"""The delegate's options, from Python values or from the strings that `load_delegate` takes."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final

import platformdirs

PREFERENCES = ("latency", "cpu_time")
PRECISIONS = ("fp32", "fp16", "fast")
CONTEXTS = ("auto", "egl", "glfw", "current")
LIMITS = ("device", "minimum")
_TRUTH = {"true": True, "1": True, "yes": True, "on": True}
_TRUTH |= {"false": False, "0": False, "no": False, "off": False}


class _UserCache:
    def __repr__(self) -> str:
        return "<the user's cache folder>"

    def __fspath__(self) -> str:
        return platformdirs.user_cache_dir("tflite-gl", appauthor=False)


USER_CACHE: Final[os.PathLike[str]] = _UserCache()


@dataclass(frozen=True)
class Options:
    precision: str
    device: int | str | None
    context: str
    strict: bool
    exclude: frozenset[str]
    cache_dir: Path | None
    limits: str
    profile: bool


def choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    raise ValueError(f"{name}={value!r} is not valid; choose from {', '.join(map(repr, choices))}")


def precision(value: object) -> str:
    name = choice("precision", value, PRECISIONS)
    return "fp16" if name == "fast" else name


def flag(name: str, value: object) -> bool:
    if str(value).lower() not in _TRUTH:
        raise ValueError(f"{name}={value!r} is not valid; choose from True, False")
    return _TRUTH[str(value).lower()]


def device(value: object) -> int | str | None:
    if isinstance(value, str):
        return int(value) if value.isdecimal() else value or None
    if value is None or (isinstance(value, int) and not isinstance(value, bool)):
        return value
    raise ValueError(f"device={value!r} is not valid; give an index or part of a renderer's name")


def op_names(value: object) -> frozenset[str]:
    if not value:
        return frozenset()
    # Import these here, so that a start without this option does not load the compiler.
    from tflite_gl.abi.builtins import BUILTIN_NAMES
    from tflite_gl.visitors import HOST_OPS, VISITORS

    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, Iterable):
        raise ValueError(f"exclude={value!r} is not valid; give op names, such as 'SOFTMAX'")
    known = {name.upper(): name for name in (*BUILTIN_NAMES, *VISITORS, *HOST_OPS)}
    found = set()
    for given in names:
        name, node = re.split(r"(?=:\d+$)|$", str(given), maxsplit=1)
        if name.upper() not in known:
            near = difflib.get_close_matches(name.upper(), known, n=1)
            hint = f"did you mean {known[near[0]]!r}? " if near else ""
            choices = ", ".join(sorted(VISITORS))
            raise ValueError(f"exclude names the unknown op {name!r}; {hint}choose from {choices}")
        found.add(known[name.upper()] + node)
    return frozenset(found)


def folder(value: object) -> Path | None:
    if value is None or (isinstance(value, str) and value.lower() in ("", "none")):
        return None
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise ValueError(f"cache_dir={value!r} is not valid; give a folder's path, or None")
    try:
        return Path(value).expanduser().absolute()
    except RuntimeError:
        raise ValueError(f"cache_dir={value!r} is not valid; no such user exists") from None


_PARSERS: dict[str, Callable[[object], object]] = {
    "precision": precision,
    "device": device,
    "context": partial(choice, "context", choices=CONTEXTS),
    "strict": partial(flag, "strict"),
    "exclude": lambda value: sorted(op_names(value)),
    "cache_dir": lambda value: (path := folder(value)) and str(path),
    "limits": partial(choice, "limits", choices=LIMITS),
    "profile": partial(flag, "profile"),
}


def checked(given: Mapping[str, object]) -> dict[str, Any]:
    """Validates options for a delegate that is made later, and returns them as JSON values."""
    for name in given.keys() - _PARSERS.keys():
        raise TypeError(f"{name!r} is not an option; choose from {', '.join(_PARSERS)}")
    return {name: _PARSERS[name](value) for name, value in given.items()}
