# A slow or busy test machine is no fault of the server's.
request:
  total_timeout_seconds: 280
backend:
  timeout_seconds: 280
  stall_seconds: 280
