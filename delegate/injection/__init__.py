"""Adds the delegate to a program that has no setting for it: `enable`, and `tflite-gl run`."""
