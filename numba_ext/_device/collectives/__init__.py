"""Reductions and scans, written in Python over the primitives."""
