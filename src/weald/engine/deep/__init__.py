"""The deep grower, for single trees, forests and AdaBoost: exact splits, one column of one node at a time.

`ranks` codes the table once. For each node `grow` tallies the rows, and `search` tries columns: `ordering`
puts the rows in order of rank, `scan` finds the best cut in that order, and `levels` finds an order for a
category. `grower` is the entry from Python.
"""
