"""Where images lie: listing them, cutting the listing into shards, and reading a shard."""
