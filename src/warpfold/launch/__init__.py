"""From a program to something callable: its kernels scheduled, compiled and bound to their numbers."""
