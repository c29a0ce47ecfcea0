"""The operations: each checks its arguments and builds a recipe. They know no hardware and no array library."""
