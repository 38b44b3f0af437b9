"""TFLite's C interface. No pointer leaves this package."""
