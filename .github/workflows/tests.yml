name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-builds, test-cuda, test-integrations, test-versions, docs, demo]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # These two targets take another Python from conda-forge.
      - if: matrix.target == 'test-integrations' || matrix.target == 'test-versions'
        uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.target }}
