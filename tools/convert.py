"""Convert a Darknet model to ONNX: `python tools/convert.py CFG WEIGHTS OUT.onnx`. It is `darknet-py export`."""

import sys

from darknet_py.cli import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
