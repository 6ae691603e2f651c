"""High-utility itemsets, such as the bundles with the highest revenue."""
