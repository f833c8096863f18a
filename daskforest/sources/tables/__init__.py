"""Delta and Iceberg tables. Their libraries list the files, and the Parquet reader reads them."""
