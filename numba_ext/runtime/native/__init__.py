"""The native packer, which repeats in C a launch that Python has checked. Private."""
