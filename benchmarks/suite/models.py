"""Rows that are whole ONNX models."""

import zoo

import tilewright as tw
from suite.case import Case
from suite.libraries import onnx_runtime, openvino


def model(name: str) -> Case:
    path, feeds = zoo.path(name), zoo.feeds(name)
    ours = tw.load_onnx(path, shapes=zoo.SHAPES[name])
    peers = [onnx_runtime("all optimisations", path, feeds), openvino(path, feeds)]
    expected = peers[0].read(peers[0].call()).copy()  # OpenVINO is checked against it too
    return Case(ours, [feeds[key] for key in ours.input_names], expected, peers)
