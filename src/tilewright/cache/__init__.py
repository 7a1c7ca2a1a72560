"""What one process leaves on disk for the next. Whatever goes wrong here only means that the work is done again.

An entry's key is a digest of all that its content depends on, so an entry is never changed and never out of date.
"""

from tilewright.cache.digests import digest, digest_of_file, key_of
from tilewright.cache.entries import LARGE_BYTES, Entry
from tilewright.cache.store import Cache, open_cache, remembered, set_aside

__all__ = [
    "LARGE_BYTES",
    "Cache",
    "Entry",
    "digest",
    "digest_of_file",
    "key_of",
    "open_cache",
    "remembered",
    "set_aside",
]
