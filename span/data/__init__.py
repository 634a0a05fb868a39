"""What a model is run on: the inputs and data sets that people have, and made-up ones."""
