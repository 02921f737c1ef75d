"""A launch's arguments: reading, typing, checking, copying and packing them. Private."""
