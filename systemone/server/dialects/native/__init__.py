"""System One's own API: `POST /v1/systemone` and `POST /v1/extract`."""
