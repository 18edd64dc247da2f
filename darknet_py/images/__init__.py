"""Images as NumPy arrays: reading, writing, fitting to a network and drawing."""
