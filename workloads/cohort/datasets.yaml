# Presets for public data sets. `centre` holds the same settings as a centre in a study file.
# A file is the first of its names that is in the set's folder, as it is or ending in .gz or .zip; "" is the folder.
# Without an `optional` file, the section that names it is left out.

nih:
  centre:
    images: {find: [""]}
    labels:
      file: {find: [Data_Entry_2017_v2020.csv, Data_Entry_2017.csv]}
      columns: {image: Image Index, findings: Finding Labels, patient: Patient ID}
    lesions:
      file: {optional: [BBox_List_2017.csv]}
      columns: {image: Image Index, finding: Finding Label, x: "Bbox [x", y: "y", width: w, height: "h]"}
      drawn_on: {width: 1024, height: 1024}
      more_images: true
    splits: {train: {optional: [train_val_list.txt]}, test: {optional: [test_list.txt]}}
    ignore_others: true
  names:
    nodule: [Nodule, Mass]
    consolidation: [Consolidation, Pneumonia, Infiltration, Infiltrate]
    interstitial_opacity: [Fibrosis, Edema]
    pleural_effusion: [Effusion]
    pneumothorax: [Pneumothorax]
  labels: [Atelectasis, Cardiomegaly, Consolidation, Edema, Effusion, Emphysema, Fibrosis, Hernia, Infiltration, Mass,
           Nodule, Pleural_Thickening, Pneumonia, Pneumothorax, No Finding]
  spellings: {Infiltration: [Infiltration, Infiltrate]}

chexpert:
  centre:
    images: {find: [""]}
    labels:
      file: {find: &train [train.csv, CheXpert-v1.0-small/train.csv, CheXpert-v1.0/train.csv]}
      stack: [{optional: &valid [valid.csv, CheXpert-v1.0-small/valid.csv, CheXpert-v1.0/valid.csv]}]
      columns: {image: Path}
      blank: absent
    # The download has no test set. valid.csv, which radiologists labelled, serves as one.
    splits: {train: {optional: *train}, test: {optional: *valid}}
    patient_in_path: 'patient\d+'
  names: &chexpert_names
    nodule: [Lung Lesion]
    consolidation: [Consolidation, Pneumonia]
    interstitial_opacity: [Edema]
    pleural_effusion: [Pleural Effusion]
    pneumothorax: [Pneumothorax]
  labels: &chexpert_labels
    [No Finding, Enlarged Cardiomediastinum, Cardiomegaly, Lung Opacity, Lung Lesion, Edema, Consolidation, Pneumonia,
     Atelectasis, Pneumothorax, Pleural Effusion, Pleural Other, Fracture, Support Devices]

mimic-cxr-jpg:
  centre:
    images: {find: [files, ""]}
    labels:
      file: {find: [mimic-cxr-2.0.0-chexpert.csv]}
      join:
        - {file: {find: [mimic-cxr-2.0.0-metadata.csv]}, key: study_id}
        - {file: {optional: [mimic-cxr-2.0.0-split.csv]}, key: dicom_id}
      columns: {image: dicom_id, patient: subject_id, view: ViewPosition}
      where: {ViewPosition: [PA, AP]}
      blank: absent
  names: *chexpert_names
  labels: *chexpert_labels

padchest:
  centre:
    images: {find: [""]}
    labels:
      file: {find: [PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv, PADCHEST_chest_x_ray_images_labels_160K.csv,
                    chest_x_ray_images_labels_sample.csv]}
      columns: {image: ImageID, findings: Labels, patient: PatientID, view: Projection}
      where: {Projection: [PA, AP, AP_horizontal]}
      blank: unknown
    ignore_others: true
  names:
    nodule: [nodule, multiple nodules, pulmonary mass, mass]
    consolidation: [consolidation, alveolar pattern, air bronchogram, pneumonia, infiltrates]
    interstitial_opacity: [interstitial pattern, reticular interstitial pattern, reticulonodular interstitial pattern,
                           ground glass pattern, miliary opacities, pulmonary fibrosis, pulmonary edema]
    pleural_effusion: [pleural effusion, loculated pleural effusion, hydropneumothorax]
    pneumothorax: [pneumothorax, hydropneumothorax]

vinbigdata:
  centre:
    images: {find: [train, ""]}
    labels:
      file: {find: [train.csv]}
      columns: {image: image_id, finding: class_name, reader: rad_id}
    lesions: {file: {find: [train.csv]}}
    one_image_per_patient: true
    ignore: [class_id]
    ignore_others: true
  names:
    nodule: [Nodule/Mass]
    consolidation: [Consolidation, Infiltration]
    interstitial_opacity: [ILD, Pulmonary fibrosis]
    pleural_effusion: [Pleural effusion]
    pneumothorax: [Pneumothorax]
  labels: [Aortic enlargement, Atelectasis, Calcification, Cardiomegaly, Consolidation, ILD, Infiltration, Lung Opacity,
           Nodule/Mass, Other lesion, Pleural effusion, Pleural thickening, Pneumothorax, Pulmonary fibrosis,
           No finding]

siim-pneumothorax:
  centre:
    images: {find: [dicom-images-train, pneumothorax/dicom-images-train, ""]}
    labels:
      file: &siim_sheet {find: [train-rle.csv, pneumothorax/train-rle.csv, stage_2_train.csv]}
      columns: {image: ImageId}
    lesions:
      file: *siim_sheet
      columns: {image: ImageId, mask: EncodedPixels}
    one_image_per_patient: true
  names: {pneumothorax: [EncodedPixels]}
  labels: [Pneumothorax]
  caution: &no_patients This data set gives every image an id of its own, so one person may be in several splits.

rsna-pneumonia:
  centre:
    images: {find: [stage_2_train_images, ""]}
    labels:
      file: &rsna_sheet {find: [stage_2_train_labels.csv]}
      columns: {image: patientId, patient: patientId}
    lesions:
      file: *rsna_sheet
      columns: {image: patientId}
  names: {consolidation: [Target]}
  labels: [Pneumonia, Lung Opacity, Target]
  spellings: {Pneumonia: [Target], Lung Opacity: [Target]}
  caution: *no_patients

open-i:
  centre:
    images: {find: [images, ""]}
    labels:
      file: {find: [indiana_reports.csv]}
      join: [{file: {find: [indiana_projections.csv]}, key: uid}]
      columns: {image: filename, findings: Problems, patient: uid, view: projection}
      blank: unknown
    ignore: [MeSH]
    ignore_others: true
  names:
    nodule: [Nodule, Mass]
    consolidation: [Consolidation, Airspace Disease, Infiltrate, Pneumonia]
    interstitial_opacity: ["Lung Diseases, Interstitial", Pulmonary Fibrosis, Fibrosis, Pulmonary Edema]
    pleural_effusion: [Pleural Effusion, Hydropneumothorax]
    pneumothorax: [Pneumothorax, Hydropneumothorax, Hemopneumothorax]
