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
            # Classes have internal methods without underscores, so these are the ones to show.
            filters:
              - "^(pymc_model|log_marginal_likelihood|moments|gradient|to_pytensor)$"
              - "^(covariance|correlation|named|warped|to_pymc|__call__|values|features)$"
              - "^(log_density|log_cdf|inverse_link|draw|marginal_likelihood|conditional|add_loo)$"
              - "^(fit|predict|predict_proba|sample_y)$"
            inherited_members: [pymc_model, log_marginal_likelihood]
            merge_init_into_class: true
            heading_level: 3
            show_root_toc_entry: false
            show_docstring_modules: false
            separate_signature: true
            show_bases: false
            show_source: false

nav:
  - Home: index.md
  - Learn:
      - tutorial.md
      - which-kernel.md
      - weights-to-functions.md
      - examples.md
  - Forecast:
      - forecasting.md
      - business.md
      - auto-gp.md
  - Compare groups and map:
      - formulas.md
      - longitudinal.md
      - survey.md
      - groups.md
  - Describe your data:
      - models.md
      - kernels.md
      - change.md
      - shapes.md
      - outputs.md
      - noise.md
      - likelihoods.md
      - priors.md
      - your-own.md
  - Fit, check and answer:
      - inference.md
      - checks.md
      - predictions.md
      - repeated-use.md
      - solvers.md
  - Use other tools:
      - command-line.md
      - other-tools.md
  - Look up:
      - api.md
      - glossary.md
      - trace.md
      - performance.md
      - validation.md
  - See how it works:
      - samplers.md
      - solver-methods.md
      - propagation.md
      - architecture.md
