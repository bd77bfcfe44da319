"""How answers are shown. An answer turns itself into one Document, which the terminal and HTML both render."""
