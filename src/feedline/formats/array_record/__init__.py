"""ArrayRecord. Its own library verifies and decodes it, and `footer` tells which bytes that will need."""
