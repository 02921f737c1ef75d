"""Vector loads and stores, and asynchronous copies."""

__all__: list[str] = []
