"""The request formats that the server accepts: a folder for each, and a line in `registry`."""
