"""The half of each runtime that lives in a child process. To start fast, these import only NumPy and the runtime."""
