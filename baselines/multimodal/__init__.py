"""Methods that classify image-text pairs."""
