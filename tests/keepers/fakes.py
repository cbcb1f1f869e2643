"""Tensors without PyTorch, from fake_tensors.cpp."""

import ctypes
import os

library = ctypes.PyDLL(os.environ["BUILD_DIR"] + "/tests/lib/libtorch_python.so")
library.make_type.restype = ctypes.py_object
library.allocate.argtypes = [ctypes.py_object, ctypes.c_int64]


class Tensor(library.make_type()):
    def __init__(self, mebibytes):
        library.allocate(self, mebibytes << 20)
