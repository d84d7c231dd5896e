"""What every route shares: connections, keys and sites, reading uploads, and errors."""
