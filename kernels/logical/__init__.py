"""What a kernel is asked to compute: tensors, views, expressions and operations, on no device."""
