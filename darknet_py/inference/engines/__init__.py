"""What runs a network: OpenVINO on a CPU, and PyTorch on any device."""
