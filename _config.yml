# Build with `lensutils book`, which executes the notebooks and renders a copy under _build/.
title: Systematic errors in strong lensing
author: the lensutils developers
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [_build, ".*", "**.ipynb_checkpoints"]
execute:
  execute_notebooks: "off"
bibtex_bibfiles: [book/references.bib]
parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]
sphinx:
  recursive_update: true
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.viewcode
    - sphinx-mathjax-offline
    - lensutils.workflow.docstrings
    - lensutils.workflow.pages
    - lensutils.workflow.search
  config:
    autodoc_member_order: bysource
    autodoc_preserve_defaults: true
    autodoc_typehints: none  # ArrayLike alone expands to three lines
    bibtex_reference_style: author_year
    html_css_files: [book.css]
    html_show_search_summary: false  # search.js replaces it
    html_static_path: [book/_static]
    html_theme_options:
      navbar_persistent: []  # else there are two search boxes
    myst_heading_anchors: 3
    nb_code_prompt_hide: Hide the code
    nb_code_prompt_show: Show the code
    nb_merge_streams: true
    nb_render_markdown_format: myst
    # Types in signatures belong to other libraries, whose indexes are not reachable offline.
    nitpick_ignore_regex: [["py:(class|data|obj)", ".*"]]
    python_use_unqualified_type_names: true
