"""Scatters rows of updates to the rows that their indices name, and ignores invalid indices.

Without atomics, each row of the result has to search for its updates. For a large problem the
indices are sorted first, and the search is binary.
"""

from tflite_gl.graph.movement import look_up, pad_axis, positions, take
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Combine, identity
from tflite_gl.numerics.combining import combined, combined_along, for_type_of
from tflite_gl.numerics.sorting import count_not_above, largest_first

# Up to this many comparisons, it is faster to test every update against every row.
_FEW_TRIALS = 2**18


def scatter(base: Value, indices: Value, updates: Value, combine: Combine | None) -> Value:
    """Combines updates [count, channels] into base [rows, channels].

    If `combine` is None, the last update to a row replaces it.
    """
    (rows, channels), count = base.shape, indices.size
    if base.size * count == 0:
        return base
    indices, row = indices.reshape(count), positions(base, (rows,), 0)
    if count * rows * (channels if combine else 1) <= _FEW_TRIALS:
        names_row = indices.reshape(count, 1).equal(row)
        if combine is None:
            numbers = names_row.choose(positions(base, names_row.shape, 0), -1)
            last = combined_along(numbers, 0, "maximum")
            return (last >= 0).reshape(rows, 1).choose(take(updates, 1, last), base)
        neutral = identity(for_type_of(combine, base), base.dtype)
        terms = names_row.reshape(count, rows, 1).choose(
            updates.reshape(count, 1, channels), neutral
        )
        return combined(base, combined_along(terms, 0, combine), combine)

    order = largest_first((-1 - indices).reshape(1, count), count).reshape(count)
    ascending = look_up(indices, order)
    last = count_not_above(ascending, row) - 1
    if combine is None:
        updated = take(updates, 1, look_up(order, last))
    else:
        totals = _running_totals(take(updates, 1, order), ascending.reshape(count, 1), combine)
        updated = combined(base, take(totals, 1, last), combine)
    return look_up(ascending, last).equal(row).reshape(rows, 1).choose(updated, base)


def _running_totals(x: Value, groups: Value, combine: Combine) -> Value:
    """Computes a segmented scan down the rows, which restarts wherever `groups` changes."""
    function = Function(for_type_of(combine, x))
    for power in range((x.shape[0] - 1).bit_length()):
        earlier, its_group = (
            pad_axis(v, 0, 2**power, -(2**power), fill) for v, fill in ((x, 0), (groups, -1))
        )
        x = its_group.equal(groups).choose(earlier.apply(function, x), x)
    return x
