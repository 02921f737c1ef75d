"""Atomic operations, with the orders and scopes of C++."""

__all__: list[str] = []
