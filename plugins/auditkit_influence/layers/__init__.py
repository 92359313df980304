"""Influence through the linear, convolutional and attention layers of a network."""
