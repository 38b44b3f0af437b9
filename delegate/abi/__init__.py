"""Implements TFLite's C delegate interface. No pointer leaves this package."""
