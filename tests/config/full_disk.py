import resource
from contextlib import contextmanager


@contextmanager
def full_disk(free_bytes):
    """The kernel fails every write past this size of a file, as it does when a disk fills up."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
