"""Writes the manual's tables of operators and of tuning defaults, from the source."""

from pathlib import Path

from tflite_gl.abi.builtins import BUILTIN_NAMES
from tflite_gl.kernels.families import FAMILIES
from tflite_gl.kernels.tuning import TUNING_CHOICES
from tflite_gl.visitors import VISITOR_MODULES, VISITORS

FOLDER = Path(__file__).parent
MARK = "<!-- `make docs` writes the rest of this page. -->\n"
ON_THE_HOST = {
    "The result's size depends on the data": (
        "EMBEDDING_LOOKUP_SPARSE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SEGMENT_SUM UNIQUE "
        "WHERE"
    ),
    "Strings, and hashes of them": "LSH_PROJECTION SKIP_GRAM",
    "Hash tables, which the runtime holds, and lookups by key": (
        "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_LOOKUP HASHTABLE_SIZE"
    ),
    "Random numbers, which come from the runtime's generator": (
        "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM STABLEHLO_RNG_BIT_GENERATOR"
    ),
    "They control the interpreter, and the subgraphs that they call are delegated": (
        "CALL_ONCE STABLEHLO_CASE"
    ),
    "Codes that name no operator": "CUSTOM DELEGATE PLACEHOLDER_FOR_GREATER_OP_CODES",
}


def never_loaded() -> list[str]:
    """Returns the remaining builtins. A test checks that the runtime cannot load them."""
    known = {*VISITORS, *" ".join(ON_THE_HOST.values()).split()}
    return sorted(set(BUILTIN_NAMES) - known)


def _table(title: str, heading: str, rows: list[tuple[object, ...]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([f"## {title}", "", heading, *lines, ""])


def read(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def operators_page() -> str:
    sections = [read("operators.md").partition(MARK)[0] + MARK]
    for module in VISITOR_MODULES:
        rows = [
            (op, ", ".join(visitor.types) or "any", visitor.max_version, visitor.limits)
            for op, visitor in sorted(VISITORS.items())
            if visitor.visit.__module__ == module.__name__
        ]
        heading = "| Op | Types | Newest version | Limits |\n|---|---|---:|---|"
        title = module.__doc__.partition(".")[0].removeprefix("Visitors for ")
        sections.append(_table(title[0].upper() + title[1:], heading, rows))
    rows = [(", ".join(ops.split()), reason) for reason, ops in ON_THE_HOST.items()]
    rows.append((", ".join(never_loaded()), "No runtime loads a model that has one"))
    sections.append(_table("The other builtins", "| Ops | Why not on the GPU |\n|---|---|", rows))
    return "\n".join(sections)


def performance_page() -> str:
    names = " | ".join(family.name for family in FAMILIES)
    heading = f"| Parameter | {names} |\n|---|{'---|' * len(FAMILIES)}"
    rows = [(f"`{name}`", *(getattr(f.tuning, name) for f in FAMILIES)) for name in TUNING_CHOICES]
    table = _table("Tuning defaults", heading, rows)
    return "\n".join([read("performance.md").partition(MARK)[0] + MARK, table])


PAGES = {"operators.md": operators_page, "performance.md": performance_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (FOLDER / name).write_text(page(), encoding="utf-8")
