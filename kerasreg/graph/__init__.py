"""Model introspection: layers, kernels, topology, `where=` selectors and forward hooks."""
