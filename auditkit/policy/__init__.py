"""Rules and the verdict, from evidence alone."""
