"""Benchmarks of segrank, alone and beside other engines. See README.md in this folder."""
