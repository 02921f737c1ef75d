"""A bare launch under `torch.compile` and `torch.export`: one operator serves every kernel."""
