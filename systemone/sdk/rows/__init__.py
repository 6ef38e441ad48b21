"""Answers the rows of tables, for batch, eval, calibrate, train and compare."""
