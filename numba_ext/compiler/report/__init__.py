"""What a compiled kernel uses and assumes, and what its author could improve."""
