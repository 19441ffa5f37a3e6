site_name: feedline
site_description: Training input pipelines that know every shape, on the files that you have.
theme:
  name: readthedocs
  navigation_depth: 3

nav:
  - index.md
  - Manual:
      - pipelines.md
      - reading.md
      - map.md
      - images.md
      - text-audio.md
      - training.md
      - architecture.md
  - Reference:
      - api.md
      - numpy.md
      - tfrecords.md
      - commands.md
      - migrating.md
      - limits.md
      - formats.md
      - performance.md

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
