"""From scores to a clean data set: the report, filtering, and quarantine."""
