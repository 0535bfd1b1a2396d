site_name: timed-envs
use_directory_urls: false  # so that site/index.html works without a server
theme:
  name: readthedocs
  highlightjs: false  # Pygments highlights at build time, so the site loads nothing from a CDN
extra_css: [style.css]
hooks: [docs/mkdocs_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /repository/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # read the source and import nothing, so no extra is needed
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - index.md
  - walkthroughs.md
  - time.md
  - Environments: [zork.md, quest.md, mle-bench.md, reasoning.md]
  - wrappers.md
  - agents.md
  - harnesses.md
  - extending.md
  - experiments.md
  - measures.md
  - training.md
  - productive-time.md
  - formats.md
  - speed.md
  - tested.md
  - paper.md
  - reference.md
