"""Networks that turn inputs into the features that a head reads."""
