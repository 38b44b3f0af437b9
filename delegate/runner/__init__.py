"""The runner that `GLDelegate.runner` returns, with its state and its camera frames."""
