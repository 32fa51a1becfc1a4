site_name: kerasreg
site_description: Regularization, overfitting diagnosis and hyperparameter tuning for Keras 3
site_dir: build/site
# Link to HTML files, so that the built pages also open without a server. Search requires one.
use_directory_urls: false

exclude_docs: |
  *.py
  __pycache__/

hooks:
  - docs/hooks.py

watch: [kerasreg, kerasreg_base, kerasreg_cli]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The site loads nothing from other hosts, so it uses system fonts.
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]

extra_css: [extra.css]

markdown_extensions:
  - admonition
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              warn_missing_types: false
            extensions: [docs/griffe_extension.py]
            filters: public
            members_order: source
            merge_init_into_class: true
            preload_modules: [kerasreg_base]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - getting-started.md
      - choosing-a-technique.md
  - How-to guides:
      - guides/regularize.md
      - guides/diagnose.md
      - guides/tune.md
      - guides/early-stopping.md
      - guides/load-data.md
      - guides/tabular-data.md
      - guides/command-line.md
      - guides/pretrained-models.md
      - guides/semi-supervised.md
      - guides/multi-task.md
      - guides/sequence-tagging.md
      - guides/uncertainty.md
      - guides/resume.md
      - guides/distributed.md
      - guides/cpu-performance.md
      - guides/standalone-layers.md
      - guides/custom-technique.md
  # docs/hooks.py fills this section with the pages in docs/techniques/.
  - Techniques: []
  - Reference:
      - Python API:
          - reference/api/regularization.md
          - reference/api/techniques.md
          - reference/api/diagnosis.md
          - reference/api/callbacks.md
          - reference/api/data.md
          - reference/api/models.md
          - reference/api/layers.md
          - reference/api/inference.md
          - reference/api/theory.md
          - reference/api/extension.md
      - reference/layer-selection.md
      - reference/recipes.md
      - reference/cli.md
      - reference/file-formats.md
      - reference/backends.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/speed.md
      - benchmarks/zoo.md
      - benchmarks/semi-supervised.md
      - benchmarks/tuning.md
      - benchmarks/reproductions.md
  - Background:
      - pitfalls.md
      - theory.md
      - architecture.md
