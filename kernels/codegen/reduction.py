"""Threads of a work group that share one long loop, and reduce their totals in shared memory."""

from tflite_gl.kernels.target import Target

SHARED_BYTES_PER_THREAD = 32
"""An int64 slice, the largest total."""
_MIN_THREADS = 8


def threads_per_result(target: Target, steps: int, results: int) -> int:
    """How many should share each result's loop: 1, unless the results leave the device idle."""
    if results >= target.tuning.busy_invocations:
        return 1
    threads = min(2 ** (max(steps // 2, 1).bit_length() - 1), target.group_size)
    smallest = target.group_size if target.family.has_slow_barriers else _MIN_THREADS
    return threads if threads >= smallest else 1
