"""Find a runtime's secrets, and hide them in any text that is stored or sent."""
