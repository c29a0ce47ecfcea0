"""One adapter for each array library, and the path from a call to its cached plan. Knows no single operation."""
