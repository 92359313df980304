"""Influence on a linear head, where the objective is convex and can really be refitted."""
