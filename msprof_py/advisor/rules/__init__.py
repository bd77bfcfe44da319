"""The rules. Every module here is loaded, so a new rule needs only its own function."""
