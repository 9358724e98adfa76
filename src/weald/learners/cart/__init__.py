"""Classification and regression trees (Breiman, Friedman, Olshen and Stone 1984)."""
