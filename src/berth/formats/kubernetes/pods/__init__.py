"""A stored pod as the model's `Pod`. `reader` asks each of the other files for its part."""
