"""Every setting, defined once with its type, default, limits and help text."""
