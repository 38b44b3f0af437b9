"""Language models on the public runner: tokenizers, chat templates, sampling and decoding."""
