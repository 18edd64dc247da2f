site_name: darknet-py
site_description: Darknet, the framework behind YOLO, in Python on PyTorch
use_directory_urls: false  # so that the site opens from disk

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

extra_css:
  - site.css

nav:
  - Start: index.md
  - Run:
      - detecting.md
      - cameras.md
      - counting.md
      - tiling.md
      - models.md
      - machines.md
  - Train:
      - own-detector.md
      - colab.md
      - datasets.md
      - training.md
      - own-loop.md
      - scoring.md
      - wordtree.md
      - joint-training.md
      - papers.md
  - Deploy:
      - export.md
      - pruning.md
      - serving.md
      - opencv.md
      - drop-in.md
  - Reference:
      - api.md
      - commands.md
      - files.md
      - sections.md
      - darknet.md
      - speed.md
      - architecture.md
