"""Whole datasets: files of structures or molecules in, Parquet out."""
