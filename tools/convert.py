"""Convert a model to ONNX, LiteRT or ncnn: `python tools/convert.py CFG WEIGHTS OUT`. It is `darknet-py export`."""

import sys

from darknet_py.cli import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
