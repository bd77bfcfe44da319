"""How answers are shown. A page turns an answer into one Document, which the terminal and HTML both render."""
