"""NVIDIA's tools: where they are, what they compile for, and the store of what they made."""
