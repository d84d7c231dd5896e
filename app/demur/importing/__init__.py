"""Networks from elsewhere -> model folders."""
