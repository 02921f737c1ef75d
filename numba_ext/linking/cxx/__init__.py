"""Compiling C++ sources, with a wrapper for each call into them. Private."""
