"""Reading and writing video. PyAV is imported only with `decoding` and `encoding`, so still images never pay for it."""
