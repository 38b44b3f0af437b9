"""The checks of `make test-drivers`, on drivers and processors that this machine lacks."""
