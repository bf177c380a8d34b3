"""Load tests: synthetic or real collections under closed and open loops, with answers checked by brute force."""
