"""Replaces a model by a subset of its trees, whose leaves are solved together."""
