"""Checks, races and tunes tflite-gl on this machine's GPU, and writes one Markdown report.

It needs no network, and leaves the user's cache and tuning as they are. The exit code is 1 if an
answer was wrong or a step failed. The report says where time ran out.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tflite_gl.cli.common import number
from tflite_gl.text import printable

ROOT = Path(__file__).resolve().parents[1]
PARITY_TESTS = [
    "tests/drivers/parity.py",  # one case for each kernel, so that a short budget reaches them all
    "tests/delegate/visitors/test_parity.py::test_parity",
    "tests/delegate/visitors/test_parity.py::test_in_half_precision",
]
MAX_FAILURES_LISTED = 30
# Tuning compiles for each of dozens of trials, so it takes about this multiple of its --seconds.
TUNING_COST = 100
OUT_OF_TIME = "ran out of time"


@dataclass
class Outcome:
    code: int | None
    """The exit code, or None if the process ran out of time."""
    output: str
    errors: str

    @property
    def result(self) -> dict | None:
        try:
            return json.loads(self.output)
        except ValueError:
            return None

    @property
    def problem(self) -> str:
        if self.code is None:
            return OUT_OF_TIME
        last_line = self.errors.strip().rpartition("\n")[2]
        return f"failed with exit code {self.code}: {last_line}"


class Survey:
    """Holds the survey's steps. Each takes a deadline, and yields its lines of the report."""

    def __init__(self, models: list[Path], scratch: Path) -> None:
        self.models, self.scratch = models, scratch
        self.has_failed = self.was_cut_short = False
        self.has_driver = True

    def machine(self, end: float) -> Iterator[str]:
        outcome = self._command(["doctor"], end)
        if not (facts := outcome.result):
            yield f"`tflite-gl doctor` {outcome.problem}"
            return
        self.has_driver = bool(facts["devices"])
        runtimes = ", ".join(f"{name} {version}" for name, version in facts["runtimes"].items())
        yield f"- {platform.platform()}, {os.cpu_count()} cores"
        yield f"- tflite-gl {facts['version']}, Python {facts['python']}, {runtimes}"
        for place, device in enumerate(facts["devices"]):
            about = ", ".join(device[key] for key in ("renderer", "driver", "kind", "context"))
            yield f"- Device {place}: {about}"
        yield f"- Limits: `{json.dumps(facts['limits'])}`"
        yield f"- Self-test: {facts['self_test']}"
        yield from (f"- **{each['problem']}** {each['fix']}" for each in facts["problems"])

    def parity(self, end: float) -> Iterator[str]:
        # The tests run in worker processes, so that a driver's crash costs only one test.
        flags = ["-v", "--tb=no", "--color=no", "-n", "auto", "--maxprocesses", "4"]
        outcome = self._python(["-m", "pytest", *flags, *PARITY_TESTS], end)
        if not (planned := re.search(r"\[(\d+) items?\]", outcome.output)):
            yield f"pytest {outcome.problem}"
            return
        verdicts = re.findall(r"(?m)^\[gw\d+\] .*?([A-Z]{5,}) tests/\S*?::(.*\S)", outcome.output)
        passed = sum(verdict == "PASSED" for verdict, _ in verdicts)
        failed = [test for verdict, test in verdicts if verdict in ("FAILED", "ERROR")]
        self.has_failed |= bool(failed)
        yield (
            f"Of {planned[1]} tests against TFLite's reference kernels, {passed} passed, "
            f"{len(failed)} failed and {int(planned[1]) - passed - len(failed)} did not run.\n"
        )
        yield from (f"- `{test}`" for test in failed[:MAX_FAILURES_LISTED])

    def answers(self, end: float) -> Iterator[str]:
        yield "| Model | Nodes on the GPU | `tflite-gl verify` |\n|---|---:|---|"
        for model in self.models:
            outcome = self._command(["verify", model], end)
            if not (result := outcome.result):
                yield row(model.stem, "", outcome.problem)
                continue
            culprit = result["first_divergence"]
            where = " from {op} (node {node})".format(**culprit) if culprit else ""
            yield row(model.stem, result["nodes_on_gpu"], result["verdict"] + where)

    def race(self, end: float) -> Iterator[str]:
        yield "Untuned. Median milliseconds a run, and in brackets the seconds of a cold start.\n"
        outcome = self._python([ROOT / "benchmarks/compare.py", *self.models], end)
        yield re.sub(r"(?m)^(?=\w)", "- ", outcome.output)
        if outcome.code != 0:
            yield f"The race {outcome.problem}."

    def tuning(self, end: float) -> Iterator[str]:
        yield "| Model | Before, ms | After, ms |\n|---|---:|---:|"
        files, share = {}, max(end - time.monotonic(), 0) / len(self.models)
        seconds = f"{min(share / TUNING_COST, 2):.2f}"
        for model in self.models:
            cache = tempfile.mkdtemp(dir=self.scratch)  # so that each starts from the defaults
            outcome = self._command(
                ["tune", model, "--cache-dir", cache, "--seconds", seconds], end
            )
            if result := outcome.result:
                yield row(model.stem, f"{result['before_ms']:.3g}", f"{result['after_ms']:.3g}")
                files[model.stem] = json.loads(Path(result["file"]).read_bytes())
            else:
                yield row(model.stem, outcome.problem, "")
        for name, tuning in files.items():
            yield f"\nFor {name}:\n\n```json\n{json.dumps(tuning)}\n```"

    def _command(self, arguments: list, end: float) -> Outcome:
        return self._python(["-m", "tflite_gl", *arguments, "--json"], end)

    def _python(self, arguments: list, end: float) -> Outcome:
        variables = os.environ | {"XDG_CACHE_HOME": str(self.scratch), "PYTHONUNBUFFERED": "1"}
        outcome = run_until([sys.executable, *arguments], end, cwd=ROOT, env=variables)
        self.has_failed |= bool(outcome.code)
        self.was_cut_short |= outcome.code is None
        return outcome


def run_until(command: list, end: float, **keywords) -> Outcome:
    keywords |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
    with subprocess.Popen(command, start_new_session=True, **keywords) as process:
        try:
            printed = process.communicate(timeout=max(end - time.monotonic(), 0))
            return Outcome(process.returncode, *printed)
        except subprocess.TimeoutExpired:
            pass
        finally:
            if process.returncode is None:
                kill_with_its_workers(process)
        return Outcome(None, *process.communicate())


def kill_with_its_workers(process: subprocess.Popen) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def deadline(end: float, share: float) -> float:
    now = time.monotonic()
    return now + share * (end - now)


def row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def built_in_models(folder: Path) -> list[Path]:
    from kit.classifiers import CLASSIFIERS

    for name, make in CLASSIFIERS.items():
        (folder / f"{name}.tflite").write_bytes(make().build())
    return [folder / f"{name}.tflite" for name in CLASSIFIERS]


# Each step has a share of the remaining time. Time that it does not use goes to the rest.
STEPS = (
    ("Machine", Survey.machine, 0.1),
    ("Parity", Survey.parity, 0.35),
    ("Whole models", Survey.answers, 0.2),
    ("Race", Survey.race, 0.45),
    ("Tuning", Survey.tuning, 0.98),
)


def write_report(survey: Survey, file: Path, end: float) -> None:
    """Saves the report. This runs after each step, so that a hang does not lose what was found."""
    lines = ["# tflite-gl survey"]
    for title, step, share in STEPS:
        if survey.has_driver:
            print(f"{title}...", flush=True)
            lines += ["", f"## {title}", "", *step(survey, deadline(end, share))]
            save(lines, file)
    verdict = "Something failed: see below." if survey.has_failed else "Nothing failed."
    if survey.was_cut_short:
        verdict += " Some steps ran out of time; `--minutes` gives them more."
    save([lines[0], "", verdict, *lines[1:]], file)
    print(f"{verdict.replace('below', 'the report')} Wrote {file}.")


def save(lines: list[str], file: Path) -> None:
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines).rstrip())
    file.write_text("\n".join(map(printable, text.split("\n"))) + "\n", encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=Path, help="default: three classifiers with random weights"
    )
    parser.add_argument("--output", type=Path, default="survey.md", help="default: survey.md")
    parser.add_argument("--minutes", type=number(float, 1440), default=10, help="default: 10")
    arguments = parser.parse_args()
    end = time.monotonic() + 60 * arguments.minutes
    try:
        for model in arguments.models:
            model.open("rb").close()
        arguments.output.open("a").close()
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}")
    with tempfile.TemporaryDirectory(prefix="tflite-gl-survey-") as scratch:
        models = [model.resolve() for model in arguments.models] or built_in_models(Path(scratch))
        survey = Survey(models, Path(scratch))
        write_report(survey, arguments.output, end)
    return int(survey.has_failed)


if __name__ == "__main__":
    sys.exit(main())
