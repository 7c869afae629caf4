"""Lightning modules and callbacks, and a plain training loop."""
