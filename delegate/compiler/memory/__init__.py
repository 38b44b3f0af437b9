"""Memory planning: decides where each tensor is stored, in which format, and what it shares."""
