"""The `kerasreg` command: arguments and printing only. Keras is imported when a command needs it."""
