"""Writes operators.md from the dispatcher's table."""

from pathlib import Path

from tflite_gl.visitors import FAMILIES, VISITORS

PAGE = Path(__file__).with_name("operators.md")
INTRODUCTION = """\
# Operators

`make docs` writes this page from the dispatcher's table. Each pair of an op and a type has a test
against TFLite's own kernels, or against NumPy where the runtime has no kernel for it.

A type is that of the op's data. Ranks, batches and axes are free unless a limit says otherwise. In
arithmetic, int8, uint8 and int16 are quantized. *Constant* includes whatever follows from shapes
and constants alone. Any other node stays on the CPU, with its reason in the report.

STABLEHLO_COMPOSITE, WHILE and IF are inlined into their caller's plan. One that is beyond its limits
below stays on the host, as CALL_ONCE and TFLite_Detection_PostProcess always do. None of these trips
`strict`. The bodies of a call on the host are delegated by themselves, with two exceptions that stay
wholly on the CPU: a loop with any CPU node in it, which would wait for the GPU in every turn, and a
composite named `odml.*`, which XNNPACK may run in its own way.

No runtime loads STABLEHLO_BROADCAST_IN_DIM, STABLEHLO_CBRT, STABLEHLO_CLAMP or STABLEHLO_REMAINDER
yet, so a model with one of them fails before it reaches any delegate.

## Accuracy

The oracle is `OpResolverType.BUILTIN_REF` of ai-edge-litert 2.4. The other CPU back ends, and older
runtimes, differ from it by a step or more.

| Model | Result |
|---|---|
| float32 | The same but for rounding. Like the oracle, ops that can fuse an activation turn an infinity into the largest finite value. |
| 8-bit | Bit for bit, in integer arithmetic. DIV, LOG_SOFTMAX and uint8 RESIZE_BILINEAR are within one step. |
| int16 activations | Within one step. |
| int8 or int4 weights with float activations | Weights become floats at load. The CPU rounds the activations to 8 bits, so its answer is the rougher one. |

LOCAL_RESPONSE_NORMALIZATION follows the op's definition and the default CPU kernel; the oracle's
window lacks its last channel. A GPU may flush denormal floats to zero. An index out of range, an
integer division by zero and the root of a negative quantized value make `invoke` raise.
"""


def page() -> str:
    sections = [INTRODUCTION]
    for family in FAMILIES:
        rows = [
            f"| {op} | {', '.join(visitor.types) or 'any'} | {visitor.max_version} | {visitor.limits} |"
            for op, visitor in sorted(VISITORS.items())
            if visitor.visit.__module__ == family.__name__
        ]
        title = family.__doc__.partition(".")[0]
        heading = [
            f"## {title}",
            "",
            "| Op | Types | Newest version | Limits |",
            "|---|---|---:|---|",
        ]
        sections.append("\n".join([*heading, *rows, ""]))
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
