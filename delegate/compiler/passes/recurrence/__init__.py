"""The pass that rolls the iterations of a small recurrent layer into one operation."""
