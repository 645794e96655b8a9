"""Pictures: reading, decoding and augmenting them."""
