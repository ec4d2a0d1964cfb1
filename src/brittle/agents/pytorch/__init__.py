"""PyTorch's state dicts and whole modules, read without PyTorch."""
