"""Passes the settings of `tflite-gl run` to subprocesses, and collects their reports.

An environment variable holds the settings. Each process that loads a model writes a report file.
"""

import atexit
import contextlib
import json
import os
import shutil
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tflite_gl.injection import patches, startup
from tflite_gl.injection.activity import ACTIVITY
from tflite_gl.injection.policy import Policy

_VARIABLE = "TFLITE_GL_RUN_2"


@dataclass
class Journal:
    options: dict[str, Any]
    fallback: bool
    only_if_faster: bool
    prefer: str
    report: str | None
    """The report's format, "text" or "json"."""
    folder: str | None = None
    leader: int = 0

    def lead(self) -> None:
        """Enables the delegate in this process, and passes the settings on to its subprocesses.

        Call this in the process that launches the program.
        """
        self.leader = os.getpid()
        # The folder is made only when a subprocess reports. A read-only system has none.
        with contextlib.suppress(FileNotFoundError):
            self.folder = str(Path(tempfile.gettempdir(), f"tflite-gl-{os.urandom(12).hex()}"))
        tempfile.tempdir = None  # the program may yet set TMPDIR
        os.environ[_VARIABLE] = json.dumps(asdict(self))
        paths = os.path.abspath(startup.__path__[0]), os.getenv("PYTHONPATH")  # noqa: PTH100
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        patches.pass_on_to_spawned_children(self.join())

    def join(self) -> Policy:
        policy = Policy(self.options, self.fallback, self.only_if_faster, self.prefer)
        patches.install(policy)
        ACTIVITY.listener, ACTIVITY.is_reported = self._note, self.report is not None
        self._noted_in = 0
        return policy

    def entry(self) -> dict[str, Any]:
        """Returns this process's part of the report."""
        report = None
        if ACTIVITY.made_interpreter and self.report:
            report = _summary() if self.report == "json" else ACTIVITY.report()
        return {
            "process": os.getpid(),
            "compiled_model": ACTIVITY.used_compiled_model,
            "report": report,
        }

    def collect(self) -> list[dict[str, Any]]:
        """Returns the reports that the subprocesses have written, and deletes their files."""
        entries = []
        if self.folder:
            for path in sorted(Path(self.folder).glob("*.json")):
                with contextlib.suppress(OSError):
                    entries.append(json.loads(path.read_bytes()))
            shutil.rmtree(self.folder, ignore_errors=True)
        return entries

    def _note(self) -> None:
        """Writes this process's report now, since workers are often killed, and again at exit."""
        if os.getpid() == self.leader:
            return
        is_first, self._noted_in = self._noted_in != os.getpid(), os.getpid()
        self._write(is_first)
        if is_first and self.report:
            atexit.register(self._write)
            # A forked child of `multiprocessing` runs these finalizers at exit, but not `atexit`.
            if util := sys.modules.get("multiprocessing.util"):
                util.Finalize(None, self._write, exitpriority=0)

    def _write(self, may_make_folder: bool = False) -> None:
        if self.folder and (ACTIVITY.made_interpreter or ACTIVITY.used_compiled_model):
            with contextlib.suppress(OSError):
                if may_make_folder:
                    Path(self.folder).mkdir(mode=0o700, exist_ok=True)
                draft = Path(self.folder, f"{os.getpid()}.{os.urandom(4).hex()}")
                draft.write_text(json.dumps(self.entry()))
                draft.replace(draft.with_suffix(".json"))


def join_run() -> None:
    """Applies the settings of `tflite-gl run` in a subprocess that is starting."""
    if settings := os.getenv(_VARIABLE):
        Journal(**json.loads(settings)).join()


def leave_run() -> None:
    """Turns off the patches of `tflite-gl run` in this process.

    tflite-gl's own commands call this, since their CPU interpreters must not get the delegate.
    """
    if os.environ.pop(_VARIABLE, None):
        patches.install(None)


def empty_summary() -> dict[str, Any]:
    lists = ("invokes", "partitions", "on_cpu", "choices", "fallbacks")
    return {"device": None, "nodes_on_gpu": 0, "gpu_bytes": 0} | {name: [] for name in lists}


def _summary() -> dict[str, Any]:
    """Summarizes all of this process's delegates, in the format of `inspect --json`."""
    total = empty_summary()
    for delegate in ACTIVITY.delegates:
        from tflite_gl.internal import summarize

        for key, value in summarize(delegate).items():
            adds_up = isinstance(total.get(key), int | list)
            total[key] = total[key] + value if adds_up else value
    choices = [asdict(c) | {"uses_gpu": c.uses_gpu} for c in list(ACTIVITY.choices.values())]
    return total | {"choices": choices, "fallbacks": ACTIVITY.fallbacks}
