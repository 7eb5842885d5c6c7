site_name: bayesgp
site_description: Fully Bayesian Gaussian-process regression

# The site opens straight from its folder, and loads nothing from the network.
use_directory_urls: false
theme:
  name: material
  font: false
  # toc.integrate leaves the width that 100 columns of code need.
  features: [toc.integrate, navigation.sections, navigation.footer, content.code.copy]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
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
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              # Docstrings describe arguments in pairs, and those that pass through **kwargs.
              warn_unknown_params: false
            # Classes have internal methods without underscores, so api.md lists what to show.
            members: false
            merge_init_into_class: true
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            show_bases: false
            show_source: false

nav:
  - Home: index.md
  - Learn:
      - tutorial.md
      - which-kernel.md
      - weights-to-functions.md
      - longitudinal.md
      - additive.md
      - survey.md
      - examples.md
  - Guides:
      - auto-gp.md
      - forecasting.md
      - business.md
      - formulas.md
      - questions.md
      - models.md
      - kernels.md
      - groups.md
      - outputs.md
      - change.md
      - priors.md
      - noise.md
      - likelihoods.md
      - inference.md
      - checks.md
      - predictions.md
      - repeated-use.md
      - solvers.md
      - your-own.md
      - command-line.md
      - other-tools.md
  - Reference:
      - api.md
      - glossary.md
      - trace.md
      - performance.md
      - validation.md
  - How it works:
      - samplers.md
      - solver-methods.md
      - propagation.md
      - numerics.md
      - architecture.md
