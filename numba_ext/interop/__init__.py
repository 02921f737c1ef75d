"""Launches inside PyTorch's and JAX's compilers."""
