"""The load generator behind `systemone bench`. `run.py` shows a whole run on one screen."""
