"""What every layer may use: files, optional dependencies, plugins and quoting. None of it knows the IR."""
