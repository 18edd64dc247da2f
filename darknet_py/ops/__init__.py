"""Fitting and NMS in torch, for GPUs and exported graphs."""
