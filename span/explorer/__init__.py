"""A page that shows a model's modules, source, IR and graph side by side."""
