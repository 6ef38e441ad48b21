"""Bundles: a model, its sums and its recorded answers, in one folder that needs no network.

Nothing here imports above the engines. What needs a loaded model is handed a `probes.Asker`.
"""
