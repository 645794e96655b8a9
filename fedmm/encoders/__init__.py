"""What a method reads: frozen towers, their cache, and batches."""
