"""What every other package may use. Nothing here is public."""
