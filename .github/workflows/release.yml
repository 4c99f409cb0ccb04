# Builds wheels and binaries for a tag, and attaches them to a draft release. It publishes to no registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --release --out wheels
          # In the same container, so that the binary too runs with an old C library.
          before-script-linux: cargo build --release --locked --target ${{ matrix.target }}
      - if: runner.os == 'macOS'
        run: cargo build --release --locked --target ${{ matrix.target }}
      - name: Try the wheel, and pack the binary
        run: |
          python3 -m venv venv
          venv/bin/pip install wheels/*.whl
          venv/bin/zipper snapshot shops data/shops --dated --key id
          venv/bin/python -c 'import zipper; assert len(zipper.Table("shops").as_of("2017-01-01").to_list()) == 4'
          mkdir package dist
          cp target/${{ matrix.target }}/release/zipper LICENSE README.md package
          venv/bin/zipper man > package/zipper.1
          for shell in bash zsh fish; do venv/bin/zipper completions "$shell" > "package/zipper.$shell"; done
          tar -czf "dist/zipper-$GITHUB_REF_NAME-${{ matrix.target }}.tar.gz" -C package .
          cp wheels/*.whl dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes --repo "$GITHUB_REPOSITORY" ./*
        env:
          GH_TOKEN: ${{ github.token }}
