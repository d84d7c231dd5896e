"""Alembic runs this, on the connection that `Database` hands it."""

from alembic import context

from demur.review.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
