"""The side that faces the program: the stock runtimes, signatures, model files and the runner."""
