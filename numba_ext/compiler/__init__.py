"""Compiling a Python function to a cubin, which needs no GPU. Every build comes here. Private."""
