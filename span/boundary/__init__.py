"""What `span` and the importers, runtimes and plugins know of each other: formats, sources and recordings."""
