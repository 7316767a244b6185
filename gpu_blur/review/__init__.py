"""Shows scores to a person: the review page, the report, and one photo's sharpness map."""
