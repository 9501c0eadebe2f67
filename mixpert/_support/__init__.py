"""Plumbing that knows nothing of products."""
