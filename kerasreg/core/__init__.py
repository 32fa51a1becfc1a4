"""The `Technique` base classes, and the objects that their hooks receive."""
