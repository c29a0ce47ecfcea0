"""Schedules and the kernel frame for CPUs."""
