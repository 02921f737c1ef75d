"""Sorting across a warp and across a block."""
