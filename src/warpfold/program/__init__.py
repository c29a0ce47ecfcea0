"""What to compute: recipes of steps and the index expressions they lower to. Pure, and free of LLVM."""
