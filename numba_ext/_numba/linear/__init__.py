"""Steps of numba-cuda's front end that are quadratic or worse, with the same results in less time.

Some of the originals also recurse once for each block, and fail at a few hundred.
"""
