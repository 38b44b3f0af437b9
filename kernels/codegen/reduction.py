"""Chooses how many threads of a work group share a long loop and then combine their totals."""

from tflite_gl.kernels.target import Target

SHARED_BYTES_PER_THREAD = 32
"""The shared memory for one thread's partial total, sized for the largest: four int64 values."""
_MIN_THREADS = 8


def threads_per_result(target: Target, steps: int, results: int, most: int | None = None) -> int:
    """Returns how many threads should share the reduction loop of each result, as a power of two.

    The count is 1 if there are enough results to fill the device. It never exceeds `most`, which
    defaults to the tuned work group size.
    """
    if results >= target.tuning.busy_invocations:
        return 1
    threads = min(2 ** (max(steps // 2, 1).bit_length() - 1), most or target.group_size)
    smallest = target.group_size if target.family.has_slow_barriers else _MIN_THREADS
    return threads if threads >= smallest else 1
