"""The Python API, in process and over HTTP."""
