"""ONNX's operators in JAX, and the operation that runs a list of them. Nothing here needs the `onnx` package.

An operator is a function of its operands, with ONNX's attributes as keywords. Inputs that settle a shape are keywords
too. Those that shape arithmetic needs also take NumPy arrays, and then compile nothing.
"""
