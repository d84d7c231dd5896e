"""The rules that serve: thresholds and familiarity decide which images are answered."""
