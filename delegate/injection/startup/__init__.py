"""The folder that `tflite-gl run` adds to PYTHONPATH, so subprocesses load its sitecustomize."""
