"""A generated group of five companies, two months of its traffic, and incidents with known answers."""
