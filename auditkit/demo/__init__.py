"""Small models on bundled real data, for a first audit that works offline."""
