"""Generalised linear models: the baselines that trees are judged against."""
