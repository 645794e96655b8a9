"""Users' own tables: reading and writing the files, and making rows of them."""
