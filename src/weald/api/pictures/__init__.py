"""Gathering what each picture and report shows. Importing this package imports matplotlib."""
