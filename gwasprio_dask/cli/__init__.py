"""The gwasprio command: argument parsing and printing."""
