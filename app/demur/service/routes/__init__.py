"""The routes. Each turns a request into work for the serving core."""
