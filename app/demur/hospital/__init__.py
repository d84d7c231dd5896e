"""The doors by which images come from a PACS or a folder, and the couriers that take the results back."""
