"""`boundscheck=True`: a thread that would go out of bounds, or raises, says where and ends."""
