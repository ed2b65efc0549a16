"""The .n2v file: its schema, the zip that holds it, and the migrations from earlier formats."""
