"""From text to ids: tokenisers and vocabularies."""
