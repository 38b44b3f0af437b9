"""Adapters for the TFLite runtimes. Only this package uses their private attributes."""
