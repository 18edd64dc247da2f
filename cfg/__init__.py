"""The stock cfg, data and names files, installed as `darknet_py.cfg`."""
