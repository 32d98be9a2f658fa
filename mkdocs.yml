site_name: drbm_gp
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [docs/site.py]
exclude_docs: site.py
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site.py:PlainDocstrings]
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_", "^__call__$", "!^replace$"]
            inherited_members: true
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials:
      - tutorials/few-labels.md
      - tutorials/campaign.md
      - tutorials/deep-kernel.md
      - tutorials/gradient.md
      - tutorials/sweep.md
      - tutorials/learning-curve.md
  - Guide:
      - own-data.md
      - tables.md
      - automatic.md
      - pretrained.md
      - uncertainty.md
      - unlabelled-rows.md
      - defaults.md
      - decisions.md
      - campaigns.md
      - reports.md
      - density.md
      - belief-nets.md
      - functions.md
      - extending.md
      - networks.md
      - sweeps.md
      - glossary.md
  - Command and files:
      - command-line.md
      - data-files.md
      - model-files.md
  - Evidence:
      - results.md
      - performance.md
      - experiments.md
      - benchmark-data.md
  - Project:
      - CHANGELOG.md
      - BUILD_NOTES.md
