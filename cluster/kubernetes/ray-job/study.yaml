# CHANGE: replace this with your study. Every path is a URI, or an absolute path on a volume that all pods mount.
name: chest
findings: [nodule, consolidation, effusion]
storage: s3://example-cxr/runs

centres:
  north:
    images: s3://example-north/images
    labels: s3://example-north/labels.csv
    lesions: s3://example-north/lesions.csv
