# A study: what to look for, and in whose images. Paths are relative to this file, or URIs such as s3://bucket/key.
# Any key can be replaced on the command line: cxr run study.yaml model.image_size=512

findings: [nodule, consolidation, interstitial_opacity, pleural_effusion, pneumothorax]

centres:
  # One entry a hospital. Each gets its own verdict.
  hospital_a:
    images: hospital_a/images      # a folder or ZIP of DICOM, PNG or JPEG files
    labels: hospital_a/labels.csv  # columns: image, patient (optional for DICOM), and one for each finding

  # A hospital whose sheets have headings and words of their own:
  # hospital_b:
  #   images: hospital_b/export
  #   labels:
  #     file: hospital_b/reads.xlsx
  #     columns: {image: Accession, patient: MRN, findings: Impression}
  #     blank: absent              # what an empty cell means: absent or unknown
  #   lesions:                     # a table, or an annotation tool's export
  #     file: hospital_b/boxes.csv
  #     columns: {image: Accession, finding: Label, x: Left, y: Top, width: W, height: H}
  #   names:
  #     nodule: [Nodule, Mass]
  #   ignore: [Cardiomegaly]       # any other word is an error, so a typo cannot become a negative
  #   unlabelled: [pneumothorax]   # never looked for here, so unknown and not absent
  #   patient_in_path: '^[^/]+'    # where only a file's path names its patient: here, the first folder
  #   negative: false              # true if every picture shows bone dark

  # For a public data set, see `cxr init --help`.

# storage: runs                    # a folder or URI that every node can reach
# recipe: default                  # or paper
# seed: 0
# split: {train: 0.7, validation: 0.1, test: 0.2}  # of each centre's patients
# train:
#   workers: auto                  # as many GPUs as help, else one CPU worker
#   centres: all                   # train on some, still test on all
