site_name: biozoo
use_directory_urls: false # so that site/index.html also works without a server
exclude_docs: "*.py\n__pycache__/"
hooks: [docs/tools/mkdocs_hooks.py]

theme:
  name: material
  font: false # The default fonts are loaded from a third-party host.
  features: [navigation.tabs, content.code.copy]

markdown_extensions: [admonition, pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]

validation:
  anchors: warn
  omitted_files: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: public
            show_source: false
            show_root_toc_entry: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warnings: false}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to:
      - Data: [data.md, groups.md, audit.md]
      - Models: [models.md, photos.md, retina.md, attaching.md, custom-layers.md]
      - Training: [training.md, robust.md, tuning.md, devices.md]
      - Scoring: [comparing.md, reports.md, corruptions.md, attacks.md]
      - Inspecting: [plots.md, probes.md, explaining.md]
      - Serving: [serving.md, uncertainty.md]
      - Layers and networks: [lcl.md, fixed-layers.md, cortex-layers.md, cortex.md, lateral.md, networks.md]
  - Reference:
      - reference/api.md
      - reference/data.md
      - reference/layers.md
      - reference/kernels.md
      - reference/plot.md
      - reference/probe.md
      - reference/commands.md
      - reference/config.md
      - changelog.md
      - developers.md
  - Studies:
      - studies/results.md
      - studies/lehmann.md
      - studies/rovoletto.md
      - departures.md
      - studies/cortex.md
      - studies/lateral.md
      - studies/photos.md
      - studies/retina.md
      - studies/robust.md
      - studies/data.md
      - studies/intervals.md
      - studies/serving.md
      - studies/probes.md
      - speed.md
