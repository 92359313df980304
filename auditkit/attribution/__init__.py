"""What methods that hide parts of a case have in common. Plugins may import it."""
