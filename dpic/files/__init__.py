"""Other programs' file formats, read as data: pickles, archives, tensors and UBJSON."""
