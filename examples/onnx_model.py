"""Tune an ONNX model with fixed shapes and float inputs, save it, and run the saved kernel."""

import argparse
from pathlib import Path

import numpy as np

import tilewright as tw

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="an .onnx file; the kernel is saved beside it")
parser.add_argument("--seconds", type=float, default=60, help="how long to tune")
options = parser.parse_args()

model = tw.load_onnx(options.model)
result = tw.tune(model, seconds=options.seconds)
for task in result.tasks:
    print(f"{task.count} x {task.name}: {task.default} by default, {task.best} tuned")
print(f"the whole model: {result.default} by default, {result.best} tuned")

saved = options.model.with_suffix(".twk")
result.kernel.save(saved)

kernel = tw.load(saved)
rng = np.random.default_rng(0)
outputs = kernel.run({each.name: rng.random(each.shape).astype(each.dtype) for each in kernel.inputs})
for name, array in outputs.items():
    print(f"{saved.name} gives {name} of shape {array.shape}")
