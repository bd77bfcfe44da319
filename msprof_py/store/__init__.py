"""The SQLite side: the schema, and the models that write and read it."""
