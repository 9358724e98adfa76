"""The command line. It translates and calls the API."""
