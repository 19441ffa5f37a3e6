site_name: feedline
site_description: Shape-checked training input pipelines from TFRecord files.
theme:
  name: readthedocs
  navigation_depth: 3

nav:
  - index.md
  - Guide:
      - guide.md
      - reading.md
      - map.md
      - images.md
      - text-audio.md
      - training.md
      - remote.md
      - from-tf-data.md
  - Reference:
      - api.md
      - numpy.md
      - commands.md
      - errors.md
      - faults.md
      - formats.md
      - limits.md
      - tfrecords.md
  - Design:
      - performance.md
      - architecture.md

validation:
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_heading: true
            show_bases: false
            merge_init_into_class: true
            members_order: source
            show_signature_annotations: false
