"""How the intrinsics work, on the GPU and in the simulator."""
