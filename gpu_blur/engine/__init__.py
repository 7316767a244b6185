"""Scoring one shard, spreading shards over workers, and resuming."""
