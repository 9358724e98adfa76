"""Bagging and random forests (Breiman 1996, 2001)."""
