"""Times models and tunes their kernels, for `bench` and `tune`."""
