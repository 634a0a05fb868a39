"""The version of Modelspan."""

__version__ = "0.1.0"
