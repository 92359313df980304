"""The documents, drawn from the records on disk. Nothing here needs the model or a plugin."""
