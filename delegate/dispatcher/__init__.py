"""Routes a node to its visitor, and gives the visitor its view of that node."""
