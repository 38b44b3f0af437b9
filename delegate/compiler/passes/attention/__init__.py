"""The pass that fuses attention, and the patterns that it looks for."""
