"""Decisions, the images that wait for a person, and verdicts, in SQLite or PostgreSQL.

Each function takes a connection, so that the caller decides what belongs in one transaction.
"""
