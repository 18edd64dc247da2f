"""Sizes past which input is refused. Each is far above real use; docs/files.md lists them."""

CFG_BYTES = 1 << 20  # .cfg and .data
LABEL_BYTES = 16 << 20  # one label or annotation file, and names, trees and maps
LIST_BYTES = 2 << 30  # image lists and COCO json
LAYERS = 10_000
PARAMETERS = 2_000_000_000
LAYER_OUTPUTS = 1_000_000_000  # per image
BATCH = 65_536
PIXELS = 175_000_000
IMAGE_BYTES = 1 << 30
TREE_DEPTH = 100
