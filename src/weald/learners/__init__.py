"""The learning algorithms, with their losses and stopping rules."""
