"""What runs a network: native kernels and OpenVINO on a CPU, and PyTorch on any device.

A new engine is a class that follows `base.Engine`, a name in `base.EngineName` and in the command line's `--engine`,
and a branch in `choice.load_engine`.
"""
