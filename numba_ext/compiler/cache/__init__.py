"""``cache=True``: keys made of content, and builds kept in the store. Private."""
