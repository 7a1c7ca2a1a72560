"""`tvm.topi.image`."""

# ruff: noqa: F401
from tilewright.legacy.topi.image.morphology import dilation2d_nchw, dilation2d_nhwc
from tilewright.legacy.topi.image.resizing import crop_and_resize, resize, resize1d, resize2d, resize3d
from tilewright.legacy.topi.image.warping import affine_grid, grid_sample
