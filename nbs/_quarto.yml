project:
  type: website
  resources: ["katex/**"]

format:
  html:
    theme: default # the others fetch fonts from the network
    css: site.css
    toc: true
    code-overflow: wrap
    tbl-colwidths: false
    grid: { body-width: 1000px, margin-width: 180px }
    html-math-method: { method: katex, url: katex/ }

website:
  page-navigation: true
  navbar: { background: primary, search: true }
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - { section: Guide, contents: guide/*.ipynb }
      - { section: 1. Bayes, contents: 1_bayes/*.ipynb }
      - { section: 2. Function space, contents: 2_function_space/*.ipynb }
      - { section: 3. Context, contents: 3_context/*.ipynb }
      - { section: 4. Belief, contents: 4_belief/*.ipynb }
      - { section: 5. Laplace, contents: 5_laplace/*.ipynb }
      - { section: 6. Failure, contents: 6_failure/*.ipynb }
      - { section: 7. Triage, contents: 7_triage/*.ipynb }
      - glossary.ipynb
      - { section: Results, contents: results/*.ipynb }
      - { section: API reference, contents: reference/*.md }
      - run_experiment.ipynb
      - { section: Internals, contents: internals/** }

metadata-files: [nbdev.yml]
