"""YOLOX's ONNX files as stock Darknet cfgs and weights."""
