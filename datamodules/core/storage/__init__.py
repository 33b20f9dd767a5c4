"""What is kept on disk: stores, ragged arrays, the cache and the fitted state."""
