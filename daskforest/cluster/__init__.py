"""Pools of workers, and what they hold. Nothing here knows about forests."""
