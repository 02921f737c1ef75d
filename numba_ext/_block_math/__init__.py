"""What `mathdx` and `mma` share: objects made on the host, whose C++ a whole block calls."""
