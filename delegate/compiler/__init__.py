"""From a partition's nodes to a schedule of dispatches. It makes no GL call."""
