# A tag `vVERSION` publishes the archives as a GitHub release, and the image to this repository's
# own package on ghcr.io.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUST_VERSION: "1.100"

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the crate's version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

  archive:
    needs: version
    strategy:
      matrix:
        include:
          - {platform: linux-x86_64, runner: ubuntu-24.04}
          - {platform: linux-aarch64, runner: ubuntu-24.04-arm}
          - {platform: macos-x86_64, runner: macos-15-intel}
          - {platform: macos-aarch64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      # Static glibc would load the host's own name service modules; musl runs on any Linux.
      - if: runner.os == 'Linux'
        run: >-
          docker run --rm --volume "$PWD:/source" --workdir /source "rust:$RUST_VERSION-alpine"
          sh -c 'apk add --no-cache build-base && cargo build --release --locked'
      - if: runner.os == 'macOS'
        run: |
          rustup toolchain install "$RUST_VERSION" --profile minimal
          cargo "+$RUST_VERSION" build --release --locked
      - run: target/release/poolshim demo
      - run: .ci/archive target/release/poolshim poolshim-${{ matrix.platform }}.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: archive-${{ matrix.platform }}
          path: poolshim-*.tar.gz

  image:
    needs: version
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag poolshim:${{ matrix.architecture }} .
      - run: docker run --rm poolshim:${{ matrix.architecture }} demo
      - run: docker save --output ${{ matrix.architecture }}.tar poolshim:${{ matrix.architecture }}
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: ${{ matrix.architecture }}.tar

  # Nothing is published until everything has been built and has run.
  publish:
    needs: [archive, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Push the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for architecture in amd64 arm64; do
            docker load --input "$architecture.tar"
            docker tag "poolshim:$architecture" "$image-$architecture"
            docker push "$image-$architecture"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Create the release
        run: |
          sha256sum poolshim-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes poolshim-*.tar.gz SHA256SUMS
