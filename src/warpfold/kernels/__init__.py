"""From statements to kernels: indices, borders, casts and interpolation once, and a set of schedules a target."""
