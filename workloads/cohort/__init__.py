"""From a hospital's files to a cohort: radiographs, labels, lesions, the split and the Parquet store."""
