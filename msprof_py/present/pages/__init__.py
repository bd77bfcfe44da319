"""A module for each kind of answer. Its function `page` returns the Document."""
