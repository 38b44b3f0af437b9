"""Compare a model's outputs on the GPU with the CPU's, and find the first node that diverges."""

import argparse
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from tflite_gl.checking.checker import Checker, Findings
from tflite_gl.checking.comparison import Comparison
from tflite_gl.checking.editing import find_schema
from tflite_gl.cli.common import (
    Exit,
    explained,
    given_options,
    make_delegate,
    number,
    print_json,
    print_table,
    progress,
    say,
)
from tflite_gl.cli.input_flags import add_input_flags, load_inputs
from tflite_gl.files.inputs import noise_for
from tflite_gl.files.models import Model

_VERDICTS = MISMATCH, CANNOT_TELL, MATCH = "mismatch", "cannot tell", "match"
_MAX_ROWS = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_flags(parser)
    parser.add_argument(
        "--tolerance",
        type=number(float, most=10**12),
        metavar="SHARE",
        help="the error to allow, as a share of each output's largest value",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    model = Model(arguments.model, arguments.signature)
    inputs = load_inputs(model, arguments)
    with explained(model.path), progress() as bar:
        bar.add_task("Comparing the GPU with the CPU", total=None)
        checker = Checker(
            model, partial(make_delegate, arguments), given_options(arguments), arguments.tolerance
        )
        findings = [checker.check(model.signature, inputs, optional=False)]
        if arguments.signature is None:
            findings += _check_the_others(checker, model, arguments.seed)
    signatures = list(map(_summary, findings))
    verdict = min((signature["verdict"] for signature in signatures), key=_VERDICTS.index)
    culprits = (signature["first_divergence"] for signature in signatures)
    result = {
        "model": str(model.path),
        "device": checker.renderer,
        "nodes_on_gpu": len(checker.on_gpu),
        "matches": verdict == MATCH,
        "verdict": verdict,
        "float_weights": checker.float_weights is not None,
        "outputs": [output for each in findings for output in _outputs(each)],
        "first_divergence": next(filter(None, culprits), None),
        "signatures": signatures,
    }
    if arguments.json:
        print_json(result)
    else:
        _show(result, has_files=bool(arguments.input))
    return {MISMATCH: Exit.FAILED, CANNOT_TELL: Exit.CANNOT_TELL, MATCH: Exit.OK}[verdict]


def _check_the_others(checker: Checker, model: Model, seed: int) -> Iterator[Findings]:
    for signature in model.signatures[1:]:
        if any(port.dtype.kind in "SUO" for port in signature.inputs.values()):
            # A training signature would take the noise for the name of a file to write.
            yield Findings(signature, doubt="it takes text, so it cannot be run on noise")
        else:
            inputs = noise_for(model.changed(signature=signature), seed)
            yield checker.check(signature, inputs, optional=True)


def _figures(comparison: Comparison) -> dict[str, Any]:
    error = _finite_or_none(comparison.error)
    return {"error": error, "allowed": comparison.allowed, "verdict": _verdict(comparison)}


def _finite_or_none(error: float) -> float | None:
    return error if math.isfinite(error) else None


def _verdict(comparison: Comparison) -> str:
    return MISMATCH if comparison.fails else CANNOT_TELL if comparison.doubt else MATCH


def _outputs(findings: Findings) -> Iterator[dict[str, Any]]:
    signature = findings.signature
    rows = zip(signature.outputs.values(), findings.outputs, findings.differences, strict=False)
    for port, comparison, differences in rows:
        yield {
            "name": port.tensor_name,
            **_figures(comparison),
            "differences": {name: _finite_or_none(error) for name, error in differences.items()},
            "signature": signature.name,
        }


def _summary(findings: Findings) -> dict[str, Any]:
    doubt = findings.doubt or next(filter(None, (o.doubt for o in findings.outputs)), None)
    culprit = findings.culprit
    return {
        "name": findings.signature.name,
        "verdict": MISMATCH if findings.fails else CANNOT_TELL if doubt else MATCH,
        "reason": doubt,
        "compared_with": findings.compared_with,
        "last_checked": [
            {"node": node.index, "op": node.op, **_figures(comparison)}
            for node, comparison in findings.last_checked
        ],
        "first_divergence": culprit and {"node": culprit.index, "op": culprit.op},
    }


def _show(result: dict[str, Any], *, has_files: bool) -> None:
    say(f"{result['model']}: {result['nodes_on_gpu']} nodes on {result['device']}")
    if result["float_weights"]:
        say("The CPU ran with the quantized weights made float.")
    is_one = len(result["signatures"]) == 1
    for place, signature in enumerate(result["signatures"]):
        if not is_one:
            title = f"Signature {signature['name']!r}" if signature["name"] else "Subgraph 0"
            say(f"\n{title}{', on noise' if has_files and place else ''}")
        outputs = [o for o in result["outputs"] if o["signature"] == signature["name"]]
        _show_figures("Output", ((output["name"], output) for output in outputs))
        if back_ends := signature["compared_with"]:
            others = f" (also run: {', '.join(back_ends[1:])})" if back_ends[1:] else ""
            say(f"Compared with the CPU's {back_ends[0]}{others}.")
        _show_verdict(signature, is_one=is_one)
    if not is_one:
        names = [repr(s["name"]) for s in result["signatures"] if s["verdict"] == result["verdict"]]
        if result["verdict"] == MATCH:
            say("\nThe GPU's outputs match the CPU's in every signature.")
        else:
            say(f"\n{result['verdict'].capitalize()} in {', '.join(names)}.")


def _show_figures(heading: str, named: Iterable[tuple[str, dict[str, Any]]]) -> None:
    """Prints a table of errors. If there are many rows, it prints only the worst."""
    rows = list(named)
    worst = sorted(rows, key=lambda row: _worst_first(row[1]))[:_MAX_ROWS]
    cells = [
        (
            name,
            "NaN or shape" if each["error"] is None else f"{each['error']:.3g}",
            f"{each['allowed']:.3g}",
            "" if each["verdict"] == MATCH else each["verdict"],
        )
        for name, each in (worst if len(rows) > _MAX_ROWS else rows)
    ]
    if cells:
        print_table((heading, ">Largest error", ">Allowed", ""), cells)
    if len(rows) > _MAX_ROWS:
        say(f"These are the worst of {len(rows)}; `--json` lists them all.")


def _worst_first(figures: dict[str, Any]) -> tuple[int, float]:
    error = math.inf if figures["error"] is None else figures["error"]
    return _VERDICTS.index(figures["verdict"]), -error / (figures["allowed"] or 1)


def _show_verdict(signature: dict[str, Any], *, is_one: bool) -> None:
    if signature["verdict"] == CANNOT_TELL:
        say(f"Cannot tell: {signature['reason']}.")
    if signature["last_checked"]:
        say("These are the last nodes that could be checked:")
        nodes = signature["last_checked"]
        _show_figures("Node", ((f"{node['op']} (node {node['node']})", node) for node in nodes))
    elif signature["verdict"] == CANNOT_TELL and not find_schema():
        say("With `pip install ai-edge-litert`, verify can check the nodes before the outputs.")
    if culprit := signature["first_divergence"]:
        say(
            f"Mismatch. The first node that diverges is {culprit['op']} (node {culprit['node']}): "
            "with only earlier nodes on the GPU, the outputs match. "
            f"`--exclude {culprit['op']}:{culprit['node']}` leaves it on the CPU."
        )
    elif signature["verdict"] == MISMATCH:
        say("Mismatch, but it comes from the nodes on the CPU: no node on the GPU diverges.")
    elif signature["verdict"] == MATCH and is_one:
        say("The GPU's outputs match the CPU's.")
