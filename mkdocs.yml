site_name: jaxcount
site_description: Count matrices whose number of columns is not known in advance
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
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
            show_source: false
            docstring_section_style: list
nav:
  - Start:
      - Overview: index.md
      - install.md
  - Guides:
      - data.md
      - classifier.md
      - topics.md
      - clustering.md
      - sequences.md
      - discovery.md
      - differences.md
      - inference.md
  - Your own models:
      - priors.md
      - numpyro.md
  - running.md
  - Background:
      - results.md
      - contributing.md
  - API reference:
      - reference/estimators.md
      - reference/inference.md
      - reference/priors.md
      - reference/data.md
      - reference/distributions.md
      - reference/theory.md
      - reference/plots.md
