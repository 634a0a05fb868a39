"""Targets that run a module, and the exporters behind them. Each target is a folder with a `target.py`."""
