"""The records in a dossier, and how they are stored."""
