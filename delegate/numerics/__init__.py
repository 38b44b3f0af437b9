"""Computations that visitors share: quantization, fixed point, windows, weights and LSTM cells."""
