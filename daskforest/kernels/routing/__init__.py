"""The kernels that send rows down trees."""
