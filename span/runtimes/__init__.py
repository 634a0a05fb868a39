"""The runtimes that run a user's own file, untouched. Each is one file here and one entry in `table.py`."""
