"""Writes the shaders that Google's GL delegate dispatches for a model, in order, as JSON.

python google_shaders.py MODEL RESULT

compilers.py runs it on llvmpipe under another GPU's name, by which the delegate chooses its tiles
and its storage. It cannot run on the Arm drivers themselves: the Arm wheel has no GPU code.
"""

import ctypes
import importlib.util
import json
import sys
from pathlib import Path

from contenders import FASTEST_STORAGE, google_gl, sample_inputs
from kit.drivers.spy import Spy


def main(model: Path, result: Path) -> None:
    # The wheel brings its own copy of libglvnd.
    libraries = Path(importlib.util.find_spec("mediapipe").origin).parents[1] / "mediapipe.libs"
    ctypes.CDLL(str(next(libraries.glob("libGLdispatch*"))))
    spy = Spy(ctypes.CDLL(str(next(libraries.glob("libEGL*")))), dispatching=False)
    try:
        google_gl(model, sample_inputs(model), FASTEST_STORAGE)()
    except (RuntimeError, ValueError) as error:
        print(f"Google's delegate did not run: {error}")
        spy.dispatches.clear()
    result.write_text(json.dumps([spy.programs[each.program].source for each in spy.dispatches]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
