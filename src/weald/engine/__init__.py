"""The tree growers."""
