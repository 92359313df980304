"""Finds plugins, loads the subject and runs the methods."""
