"""GLSL ES 3.10 compute shaders as Jinja templates, and the library of functions that they call."""

import functools
import hashlib
import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2

_FOLDER = Path(__file__).parent
# These are in dependency order, because GLSL needs a definition before its first use.
_LIBRARY_FILES = ("basic", "integer", "long", "float", "complex", "fixed_point", "storage")
# This matches a function or a struct with the comment above it. The definition is one line, or ends
# at a brace in the first column.
_DEFINITION = re.compile(
    r"^(?://.*\n)*\w+ (?P<name>\w+)(?:\(| \{)(?:.*\};?\n|(?:.*\n)+?\};?\n)", re.MULTILINE
)
_WORD = re.compile(r"\w+")
_COMMENT = re.compile(r"//.*")
_WIDE_TYPES = {"long4", "complex4"}
_Library = dict[str, dict[int, str]]
"""Maps each GLSL function or struct name to its overloads' source, keyed by library position."""


def render(template: str, **values: object) -> str:
    """Renders a template, and prepends the library definitions that it uses."""
    body = _environment().get_template(template).render(values)
    # Every overload costs the driver time, and most shaders need none for the wide types.
    used = _reached(body, _narrow_library())
    if not all(used.values()):
        used = _reached(body, _library())
    definitions = sorted(item for overloads in used.values() for item in overloads.items())
    return "".join(text for _, text in definitions) + "\n" * bool(definitions) + body


def _reached(body: str, library: _Library) -> _Library:
    """Returns the library's definitions that a shader uses, directly or indirectly."""
    used: _Library = {}
    pending = [body]
    while pending:
        for name in (_names_in(pending.pop()) & library.keys()) - used.keys():
            used[name] = library[name]
            pending += library[name].values()
    return used


@functools.cache
def fingerprint() -> str:
    """Returns a hash of all shader templates and of the code that renders them.

    Together with a template's variables, the hash identifies a shader's source.
    """
    files = (path for kind in ("py", "comp", "glsl") for path in sorted(_FOLDER.rglob(f"*.{kind}")))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2  # a start that finds all its programs in the cache never needs it

    from tflite_gl.shaders.bytecode import BytecodeCache

    return jinja2.Environment(
        bytecode_cache=BytecodeCache(fingerprint()),
        loader=jinja2.FileSystemLoader(_FOLDER),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def _names_in(source: str) -> set[str]:
    return set(_WORD.findall(_COMMENT.sub("", source)))


@functools.cache
def _library() -> _Library:
    templates = (_environment().get_template(f"library/{name}.glsl") for name in _LIBRARY_FILES)
    overloads: _Library = defaultdict(dict)
    for match in _DEFINITION.finditer("".join(template.render() for template in templates)):
        overloads[match["name"]][match.start()] = match[0]
    return dict(overloads)


@functools.cache
def _narrow_library() -> _Library:
    """Returns the GLSL library without its overloads for 64-bit types.

    A function that has only such overloads keeps its name, with an empty set of overloads.
    """

    def is_narrow(text: str) -> bool:
        return _WIDE_TYPES.isdisjoint(_names_in(_COMMENT.sub("", text).partition("{")[0]))

    return {
        name: {place: text for place, text in overloads.items() if is_narrow(text)}
        for name, overloads in _library().items()
    }
