"""Open a trained model, predict with it and export it. Nothing here imports Lightning."""
