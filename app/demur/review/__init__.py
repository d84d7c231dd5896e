"""The record: cases, images, decisions, readings and verdicts, in SQLite or PostgreSQL.

Each function takes a connection, so that the caller decides what belongs in one transaction.
Writers take turns, on either engine, so a function may read and then write without locking a row.
"""
