"""Float32 layers as machine code: kernels written in Python, which LLVM compiles for each layer's shape.

A direct convolution already runs at the processor's limit in any good engine. These kernels need a quarter of the
multiplications for 3×3 layers, and keep each block of pixels in the cache from its input to its activation.
"""
