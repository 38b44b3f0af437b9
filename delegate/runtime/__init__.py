"""From a subgraph to prepared GL calls: claim the nodes, schedule each partition, replay it."""
