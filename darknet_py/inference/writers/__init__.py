"""Writing a stream of detections in constant memory. Each writer is a context that yields a function to feed.

What has been fed is kept however the run ends. No writer replaces a file that is not an earlier output.
"""

from darknet_py.inference.writers.labels import to_labels
from darknet_py.inference.writers.pictures import to_crops, to_frames, to_picture, to_pictures, to_video
from darknet_py.inference.writers.tables import to_csv, to_json

__all__ = ["to_crops", "to_csv", "to_frames", "to_json", "to_labels", "to_picture", "to_pictures", "to_video"]
