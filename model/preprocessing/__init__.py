"""From an image file or array to a model's input."""
