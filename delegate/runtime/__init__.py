"""Claims an interpreter's nodes, turns each schedule into GL objects, and runs it."""
