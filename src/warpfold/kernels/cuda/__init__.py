"""Schedules and the kernel frame for NVIDIA GPUs."""
