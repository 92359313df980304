"""The files that a user starts from: an audit file, or a plugin."""
