name: Publish the docs
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
concurrency: pages
jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: quarto-dev/quarto-actions/setup@v2
      - run: make docs
        env: { PIP_EXTRA_INDEX_URL: "https://download.pytorch.org/whl/cpu" }
      - uses: actions/upload-pages-artifact@v3
        with: { path: _docs }
  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions: { pages: write, id-token: write }
    environment: github-pages
    steps:
      - uses: actions/deploy-pages@v4
