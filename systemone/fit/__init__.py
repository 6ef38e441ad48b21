"""train, calibrate, eval and compare: the commands that read labelled rows."""
