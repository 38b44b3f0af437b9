"""Runs any sitecustomize module that this one shadows, then applies `tflite-gl run`'s settings."""

import contextlib
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120 - pathlib loads slowly
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)
        # The subprocess may be another Python, which does not have this package.
        with contextlib.suppress(ImportError):
            from tflite_gl.injection.journal import join_run

            join_run()


if __name__ == "sitecustomize":
    _start()
