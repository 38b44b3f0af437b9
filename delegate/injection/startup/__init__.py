"""`run` puts this folder on the PYTHONPATH of its program's subprocesses."""
