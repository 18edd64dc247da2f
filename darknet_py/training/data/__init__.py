"""From labelled images to augmented mini-batches."""
