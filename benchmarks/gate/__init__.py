"""How often the gate is right about models that are sound, unchanged or slightly worse."""
