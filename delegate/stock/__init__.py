"""Adapts the stock runtimes. No other package uses their private attributes."""
