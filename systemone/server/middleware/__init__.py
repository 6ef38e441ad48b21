"""Plain ASGI middleware, which is several times faster than Starlette's `BaseHTTPMiddleware`."""
