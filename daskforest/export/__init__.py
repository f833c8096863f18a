"""A forest in the formats of other tools."""
