"""The dialogue of `logkeel recover`."""
