"""Measures modelet beside its peers and the bare engines. docs/performance.md has the method."""
