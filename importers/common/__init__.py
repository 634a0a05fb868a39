"""What all importers share: the driver that converts nodes and fills spans, and common lowerings."""
