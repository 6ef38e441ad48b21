"""The one storage layer, for SQLite files in the data folder and for PostgreSQL."""
