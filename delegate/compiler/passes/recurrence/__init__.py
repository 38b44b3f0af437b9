"""The pass that rolls a small recurrent layer's iterations up into one operation."""
