"""The ops that may stay on the host."""

# These steer the interpreter or end a model with data-dependent work. Strict mode lets them stay
# on the host, and the subgraphs that they then call are judged like any other.
HOST_OPS = frozenset(
    ("WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE", "TFLite_Detection_PostProcess")
)
