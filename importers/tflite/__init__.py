"""The TFLite importer. It reads the file itself, and needs neither TensorFlow nor LiteRT."""
