"""Runs language models through `Runner`: tokenizers, chat templates, sampling and decoding."""
