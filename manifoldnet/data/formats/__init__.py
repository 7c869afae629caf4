"""From the bytes of a file to named arrays."""
