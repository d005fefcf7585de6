"""Writing a model as ONNX: the graph, its other forms, and their scores. `interop` runs such a file."""
