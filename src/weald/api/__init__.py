"""The public functions, and the thin objects that they return."""
