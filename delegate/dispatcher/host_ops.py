"""Lists the ops that may stay on the CPU even in strict mode."""

# These ops control the interpreter, or end a model with data-dependent work. The subgraphs that
# they call from the CPU are still checked like any other.
HOST_OPS = frozenset(
    ("WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE", "TFLite_Detection_PostProcess")
)
