"""Computing with constants before typing: sizes, branches that they rule out, and `nx.unroll`."""
