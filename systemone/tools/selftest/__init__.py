"""`systemone selftest`: checks a real engine on this machine. `run.py` shows a whole run."""
