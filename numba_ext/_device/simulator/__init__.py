"""Threads that wait for each other in numba-cuda's simulator, and the values they exchange."""
