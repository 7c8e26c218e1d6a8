"""The demo: a generated group of five companies, two months of traffic, and incidents with known answers."""
