"""Fitted predictors, their predictions, and the file that holds them."""
