"""The front end for PyTorch: from graphs of core ATen operators to the operator graph."""
