"""The contests of the features suite. Each is a dict of callables by contender, with weald first."""
