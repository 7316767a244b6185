"""The rows, and the folder of Parquet parts that holds them."""
