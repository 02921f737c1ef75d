"""`nx.jax_call`: one handler for XLA's foreign function interface serves every kernel."""
