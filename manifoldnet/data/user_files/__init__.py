"""From a user's named arrays to checked samples."""
