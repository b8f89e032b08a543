site_name: vicinal
site_description: Exact, fast, batched neighbor lists and common substructures
strict: true
use_directory_urls: false # so that the pages also open as files
exclude_docs: |
  /hooks/
  /pictures/
extra_css: [style.css]
hooks: [docs/hooks/pages.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, examples, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - installation.md
  - Tutorials:
      - tutorials/rdf.md
      - tutorials/training.md
      - tutorials/core.md
  - Neighbor lists:
      - conventions.md
      - queries.md
      - layouts.md
      - graphs.md
      - counting.md
      - simulation.md
  - Frameworks and GPUs:
      - frameworks.md
      - pytorch.md
      - shipping.md
      - jax.md
      - gpu.md
  - mcs.md
  - validation.md
  - Command line and datasets:
      - command-line.md
      - files.md
      - datasets.md
      - clusters.md
  - Switching:
      - switching/index.md
      - ASE: switching/ase.md
      - matscipy: switching/matscipy.md
      - vesin: switching/vesin.md
      - nvalchemi-toolkit-ops: switching/alchemi.md
      - JAX MD: switching/jax-md.md
      - metatomic: switching/metatomic.md
      - TorchSim: switching/torch-sim.md
      - MACE: switching/mace.md
      - CHGNet: switching/chgnet.md
      - matgl: switching/matgl.md
      - PyTorch Geometric: switching/pyg.md
      - RDKit: switching/rdkit.md
  - examples.md
  - Reference:
      - api.md
      - running.md
      - limits.md
      - glossary.md
  - Background:
      - algorithm.md
      - references.md
      - benchmarks.md
  - Project:
      - contributing.md
      - gpu-testing.md
      - changelog.md
      - license.md

theme:
  name: material
  font: false # the pages fetch nothing
  features: [content.code.copy, navigation.footer, navigation.indexes, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Dark colors }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Light colors }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      enable_inventory: false
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false # reads the source, and imports neither it nor its dependencies
            extensions: [dataclasses, docs/hooks/public_api.py]
            filters: ["!^_", "^__(call|getitem)__$"]
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_source: false
