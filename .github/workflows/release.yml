# Needs a trusted publisher on PyPI for this workflow, with the environment pypi.
name: Release to PyPI
on:
  release:
    types: [published]
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: { python-version-file: .python-version }
      - run: pip install --constraint requirements.txt build twine
      - run: python -m build && twine check --strict dist/*
      - name: The tag names the version
        run: test -f "dist/vlmuq-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v7
        with: { name: dist, path: dist }
  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions: { id-token: write }
    environment: pypi
    steps:
      - uses: actions/download-artifact@v8
        with: { name: dist, path: dist }
      - uses: pypa/gh-action-pypi-publish@release/v1
