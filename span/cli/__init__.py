"""The `span` command."""
