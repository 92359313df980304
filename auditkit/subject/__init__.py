"""What is audited: a model, its data and its task."""
