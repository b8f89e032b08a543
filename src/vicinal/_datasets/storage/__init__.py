"""A dataset on disk: a folder with a manifest and Parquet shards."""
