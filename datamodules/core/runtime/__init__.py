"""What runs beside the Trainer: loaders, callbacks and prediction files."""
